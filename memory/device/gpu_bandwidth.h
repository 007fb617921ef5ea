/* The measurements of `probe gpu`: passes over a GPU's memory, timed by CUDA events and verified.
 */
#pragma once

#include "memory/device/gpu.h"

enum gpu_rate {
  RATE_READ,
  RATE_SUM,
  RATE_CUB_SUM,
  RATE_COPY,
  RATE_MEMCPY,
  RATE_SECDED_READ,
  RATE_SECDED_UPDATE,
  RATE_PINNED_TO_GPU, /* this and the rest are transfers */
  RATE_PINNED_FROM_GPU,
  RATE_PAGEABLE_TO_GPU,
  RATE_PAGEABLE_FROM_GPU,
  RATE_COUNT,
};
extern const char *const gpu_rate_names[RATE_COUNT + 1];

/* A buffer's size is a multiple of the unit, so that each of the update's four arrays is whole
 * chunks. It is at most what one launch can cover. */
enum {
  GPU_BANDWIDTH_UNIT_BYTES = 4 * GPU_CHUNK_BYTES,
  GPU_BANDWIDTH_MAX_BYTES = GPU_MAX_ITEMS * GPU_CHUNK_BYTES
};

struct gpu_bandwidth {
  struct gpu *gpu; /* opened with SEC-DED */
  uint64_t bytes;
  struct arena on_gpu, pinned, pageable;
  uint8_t *from, *to, *check, *scratch;

  /* The current measurement. */
  enum gpu_rate rate;
  struct gpu_probe copy; /* what a pass moves, if it is a copy */
  uint64_t pass_bytes;   /* read plus written; a transfer to or from the host counts once */
  uint64_t passes, expected;
  bool sound; /* every result so far was right */
  uint8_t samples[4][GPU_CHUNK_BYTES] __attribute__((aligned(16))); /* the update's last chunks */
};

/* The size of the host buffers that transfers use, if the GPU's buffers have `bytes`. */
uint64_t gpu_bandwidth_host_bytes(uint64_t bytes);

/* Call gpu_bandwidth_close() even if this fails. */
bool gpu_bandwidth_open(struct gpu_bandwidth *rates, struct gpu *gpu, uint64_t bytes,
                        struct error *error);
void gpu_bandwidth_close(struct gpu_bandwidth *rates);

/* A measurement is gpu_bandwidth_begin(), which fills the buffers; any number of passes, each of
 * which returns its nanoseconds; and gpu_bandwidth_verify(), which returns whether all results were
 * right. */
void gpu_bandwidth_begin(struct gpu_bandwidth *rates, enum gpu_rate rate);
uint64_t gpu_bandwidth_pass(struct gpu_bandwidth *rates);
bool gpu_bandwidth_verify(struct gpu_bandwidth *rates);
