/* Stands in for the compiler's header in scripts/test-avx512. SIMDe implements the intrinsics in
 * plain C, so that the AVX-512 kernels run on a processor without AVX-512. */
#pragma once

#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/clmul.h>
#include <simde/x86/gfni.h>

/* SIMDe 0.7 lacks these two. */
#ifndef _mm512_stream_si512
#define _mm512_stream_si512 _mm512_storeu_si512
#endif

#ifndef _mm512_shuffle_i64x2
#define _mm512_shuffle_i64x2 _mm512_shuffle_i32x4 /* they differ only under a mask */
#endif
