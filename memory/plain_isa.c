#include "memory/plain.h"

#ifdef __AVX2__
#include <immintrin.h>
typedef uint64_t lanes __attribute__((vector_size(32), may_alias));
#else
typedef uint64_t lanes __attribute__((vector_size(16), may_alias));
#endif

enum { UNROLL = 8 };

static uint64_t read_all(const void *buffer, size_t bytes) {
  const lanes *from = buffer;
  lanes sums[UNROLL] = {{0}};
  for (size_t i = 0; i < bytes / sizeof(lanes); i += UNROLL)
    for (size_t j = 0; j < UNROLL; j++)
      sums[j] ^= from[i + j];
  uint64_t sum = 0;
  for (size_t j = 0; j < UNROLL; j++)
    for (size_t lane = 0; lane < sizeof(lanes) / sizeof sum; lane++)
      sum ^= sums[j][lane];
  return sum;
}

static void update_all(void *buffer, size_t bytes) {
  lanes *at = buffer;
  for (size_t i = 0; i < bytes / sizeof(lanes); i += UNROLL)
    for (size_t j = 0; j < UNROLL; j++)
      at[i + j] += 1;
}

static void copy_all(void *to, const void *from, size_t bytes, bool bypass) {
#ifdef __AVX2__
  if (bypass) {
    for (size_t i = 0; i < bytes / sizeof(__m256i); i += UNROLL)
      for (size_t j = 0; j < UNROLL; j++)
        _mm256_stream_si256((__m256i *)to + i + j,
                            _mm256_loadu_si256((const __m256i *)from + i + j));
    return;
  }
#endif
  (void)bypass;
  for (size_t i = 0; i < bytes / sizeof(lanes); i += UNROLL)
    for (size_t j = 0; j < UNROLL; j++)
      ((lanes *)to)[i + j] = ((const lanes *)from)[i + j];
}

const struct plain_kernels ISA_NAME(plain_kernels) = {read_all, update_all, copy_all};
