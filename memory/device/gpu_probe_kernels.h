/* What only `probe gpu` launches: gpu_trials.cu, as plain data for C and C++. */
#ifndef MEMORY_DEVICE_GPU_PROBE_KERNELS_H
#define MEMORY_DEVICE_GPU_PROBE_KERNELS_H

#include "memory/element_math.h"

enum gpu_trial_kind {
  TRIAL_MEMCPY,  /* the runtime's own copy, between any two kinds of memory */
  TRIAL_SUM,     /* adds the floats of `from` to the one at `to` */
  TRIAL_CUB_SUM, /* writes their sum there, by CUB */

  /* These two are in the shared memory of a cluster of blocks, which needs Hopper. */
  TRIAL_CHASE, /* each block follows a chain in each: a struct chase_timing by reader and holder */
  TRIAL_RING,  /* each block reads the next one's, and adds ring_weight() times its sum to a word */
};

enum { CLUSTER_CAPABILITY = 90, MOST_CLUSTER_BLOCKS = 16, CUB_SCRATCH_BYTES = 1 << 20 };
enum { CHAIN_LINKS = 1021, CHAIN_STRIDE = 33, CHAIN_LOADS = 4096 };
enum { RING_THREADS = 1024, RING_MOST_ACCESS_BYTES = 128, RING_TURNS = 1023 };

struct gpu_trial {
  enum gpu_trial_kind kind;
  void *to;
  const void *from;
  uint64_t bytes;
  void *scratch; /* CUB's */

  uint32_t cluster_blocks, clusters;
  uint32_t access_bytes; /* that a thread reads in a turn, 16 at a time: 32 or 128 */
  bool strided;          /* they are consecutive; or else neighbouring threads' loads are */
};

struct chase_timing {
  uint64_t cycles;
  uint64_t last_link; /* counted from the holder's first */
};

ELEMENT uint32_t ring_word(uint32_t block, uint32_t index) {
  return (index + 1) * NOISE_STRIDE * (2 * block + 1);
}

/* So that the total is wrong if any block read another than the next. */
ELEMENT uint32_t ring_weight(uint32_t block) {
  return 2 * block * block + 1;
}

#ifdef __cplusplus
extern "C" {
#endif

/* Queues any but TRIAL_MEMCPY on a CUDA stream. Returns a cudaError_t. */
int gpu_trials_launch(const struct gpu_trial *trial, int multiprocessors, void *stream);

/* How many clusters of this size run at once, with a multiprocessor to each block; 0 if none can.
 */
int gpu_trials_clusters(uint32_t cluster_blocks);

#ifdef __cplusplus
}
#endif

#endif
