/* The widest vector of the instruction set that a *_isa.c file is being compiled for. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))

#if defined(ISA_IS_avx512) || defined(ISA_IS_avx512bw)
#include <immintrin.h>
enum { VECTOR_BYTES = 64, CAN_BYPASS = true };
#define STORE_NONTEMPORAL(to, value) _mm512_stream_si512((void *)(to), (__m512i)(value))
#elif defined(ISA_IS_avx2)
#include <immintrin.h>
enum { VECTOR_BYTES = 32, CAN_BYPASS = true };
#define STORE_NONTEMPORAL(to, value) _mm256_stream_si256((void *)(to), (__m256i)(value))
#else
enum { VECTOR_BYTES = 16, CAN_BYPASS = false };
#define STORE_NONTEMPORAL(to, value) (*(to) = (value))
#endif

/* The asm constraint for an operand in a vector register. */
#if defined(__x86_64__) && !defined(ISA_EMULATED)
#define VECTOR_CONSTRAINT "v"
#elif defined(__aarch64__)
#define VECTOR_CONSTRAINT "w"
#else
#define VECTOR_CONSTRAINT "m"
#endif

typedef uint64_t words __attribute__((vector_size(VECTOR_BYTES), may_alias, aligned(1)));
typedef float floats __attribute__((vector_size(VECTOR_BYTES), may_alias, aligned(1)));
