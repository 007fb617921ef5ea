/* The kernels that only `probe gpu` launches, described for both C and CUDA C++. */
#pragma once

#include "memory/element_math.h"

enum gpu_probe_kind {
  GPU_PROBE_MEMCPY,  /* the runtime's own copy, between any two kinds of memory */
  GPU_PROBE_SUM,     /* adds the floats of `from` to the one at `to` */
  GPU_PROBE_CUB_SUM, /* writes the sum of those floats to `to`, using CUB */

  /* These two read the distributed shared memory of a cluster of blocks, which needs Hopper. */
  GPU_PROBE_CHASE, /* each block chases pointers in every block; `to` gets a chase_timing for each
                    * pair
                    */
  GPU_PROBE_RING,  /* each block sums the next block's words, and adds ring_weight() times that to
                    * `to`
                    */
};

enum { CLUSTER_CAPABILITY = 90, MAX_CLUSTER_BLOCKS = 16, CUB_SCRATCH_BYTES = 1 << 20 };
enum { CHAIN_LINKS = 1021, CHAIN_STRIDE = 33, CHAIN_LOADS = 4096 };
enum { RING_THREADS = 1024, RING_MAX_ACCESS_BYTES = 128, RING_TURNS = 1023 };

struct gpu_probe {
  enum gpu_probe_kind kind;
  void *to;
  const void *from;
  uint64_t bytes;
  void *scratch; /* CUB's */

  uint32_t cluster_blocks, clusters;
  uint32_t access_bytes; /* that a thread reads in a turn, 16 at a time: 32 or 128 */
  bool strided;          /* one thread's loads are adjacent, and not neighbouring threads' */
};

struct chase_timing {
  uint64_t cycles;
  uint64_t last_link; /* the index of the link at which the chase ended */
};

ELEMENT uint32_t ring_word(uint32_t block, uint32_t index) {
  return (index + 1) * NOISE_STRIDE * (2 * block + 1);
}

/* The weights make the total wrong if any block reads a block other than the next one. */
ELEMENT uint32_t ring_weight(uint32_t block) {
  return 2 * block * block + 1;
}

#ifdef __cplusplus
extern "C" {
#endif

/* Queues any kind except GPU_PROBE_MEMCPY on a CUDA stream. Returns a cudaError_t. */
int gpu_probe_launch(const struct gpu_probe *probe, int multiprocessors, void *stream);

/* How many clusters of this size run at once, with a multiprocessor to each block; 0 if none can.
 */
int gpu_probe_clusters(uint32_t cluster_blocks);

#ifdef __cplusplus
}
#endif
