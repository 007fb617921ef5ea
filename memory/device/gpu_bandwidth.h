/* Passes over a GPU's memory, timed by events and verified, for `probe gpu`. */
#ifndef MEMORY_DEVICE_GPU_BANDWIDTH_H
#define MEMORY_DEVICE_GPU_BANDWIDTH_H

#include "memory/device/gpu.h"

enum gpu_rate {
  RATE_READ,
  RATE_SUM,
  RATE_CUB_SUM,
  RATE_COPY,
  RATE_MEMCPY,
  RATE_SECDED_READ,
  RATE_SECDED_UPDATE,
  RATE_PINNED_TO_GPU,
  RATE_PINNED_FROM_GPU,
  RATE_PAGEABLE_TO_GPU,
  RATE_PAGEABLE_FROM_GPU,
  RATE_COUNT,
};
extern const char *const gpu_rate_names[RATE_COUNT + 1];

/* The update's four arrays are whole chunks each, and a pass is one launch. */
enum {
  GPU_RATES_UNIT_BYTES = 4 * GPU_CHUNK_BYTES,
  GPU_RATES_MOST_BYTES = GPU_MOST_ITEMS * GPU_CHUNK_BYTES
};

struct gpu_rates {
  struct gpu *gpu; /* opened with SEC-DED */
  uint64_t bytes;
  struct arena on_gpu, pinned, pageable;
  uint8_t *from, *to, *check, *scratch;
  float *total;

  /* Of the rate in hand. */
  enum gpu_rate rate;
  uint64_t passes, expected;
  bool sound;
  uint8_t samples[4][GPU_CHUNK_BYTES] __attribute__((aligned(16))); /* the update's last chunks */
};

uint64_t gpu_rates_host_bytes(uint64_t bytes);

/* Close it either way. */
bool gpu_rates_open(struct gpu_rates *rates, struct gpu *gpu, uint64_t bytes, struct error *error);
void gpu_rates_close(struct gpu_rates *rates);

/* Lays out the data. Then any number of passes, each of which gives its nanoseconds, and a verdict.
 */
void gpu_rates_begin(struct gpu_rates *rates, enum gpu_rate rate);
uint64_t gpu_rates_pass(struct gpu_rates *rates);
bool gpu_rates_verify(struct gpu_rates *rates);

uint64_t
gpu_rates_pass_bytes(const struct gpu_rates *rates); /* data read plus written; once over a link */

/* Into `timings`, by reader and then holder. */
bool gpu_chase_cluster(struct gpu_rates *rates, uint32_t blocks, struct chase_timing *timings);

/* One pass of a TRIAL_RING, whose verdict is kept in `sound`. Gives its nanoseconds. */
uint64_t gpu_read_ring(struct gpu_rates *rates, struct gpu_trial trial);

#endif
