/* The arithmetic on one value, which the processor's kernels and the GPU's share, so that they give
 * the same bits. It is C and C++, and neither compiler may fuse or flush any of it. */
#ifndef MEMORY_ELEMENT_MATH_H
#define MEMORY_ELEMENT_MATH_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define ELEMENT static __host__ __device__ __forceinline__
#else
#define ELEMENT static inline __attribute__((always_inline))
#endif

ELEMENT float float_of(uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

ELEMENT uint32_t bits_of(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

/* To bfloat16, in the upper half. Rounding could carry a NaN over into an infinity or a zero. */
ELEMENT uint32_t bits_rounded(uint32_t bits) {
  bool not_a_number = (bits & 0x7fffffffU) > 0x7f800000U;
  return (not_a_number ? bits | 0x400000U : bits + 0x7fffU + (bits >> 16 & 1)) & 0xffff0000U;
}

/* Noise has a random sign and a magnitude from 2^-7 to 2^-6. Each value's key is a stride on from
 * the last. */
#define NOISE_STRIDE 0x9e3779b1U

ELEMENT float noise_of(uint32_t key) {
  return float_of((key & 0x807fffffU) | 0x3c000000U);
}

#endif
