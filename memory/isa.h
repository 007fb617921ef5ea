/* The instruction sets (ISAs) for which kernels are compiled. They all give the same bits. */
#pragma once

#include <stdbool.h>

/* A processor that has one of the x86 sets also has those before it. AVX512BW is AVX-512 as Skylake
 * and Cascade Lake have it, and AVX512 adds VBMI, GFNI and VPCLMULQDQ. */
enum isa { ISA_SCALAR, ISA_AVX2, ISA_AVX512BW, ISA_AVX512, ISA_NEON, ISA_COUNT };
extern const char *const isa_names[ISA_COUNT + 1];

bool isa_available(enum isa isa);
enum isa isa_best(void);

/* The next available set, or ISA_COUNT. Start a loop at ISA_SCALAR, which is always available. */
enum isa isa_after(enum isa isa);

/* A file named *_isa.c is compiled once for each set, with ISA_IS_avx2 or the like defined, and
 * exports a table called ISA_NAME(table). ISA_DECLARE declares all the copies of that table, and
 * ISA_EACH initialises an array of pointers to them, indexed by enum isa. */
#define ISA_PASTE(name, suffix) name##_##suffix
#define ISA_EXPAND(name, suffix) ISA_PASTE(name, suffix)
#define ISA_NAME(name) ISA_EXPAND(name, ISA_SUFFIX)
#define ISA_DECLARE(type, name)                                                                    \
  extern const type name##_scalar, name##_avx2, name##_avx512bw, name##_avx512, name##_neon
#ifdef __x86_64__
#define ISA_EACH(name) &name##_scalar, &name##_avx2, &name##_avx512bw, &name##_avx512
#elif defined(__aarch64__)
#define ISA_EACH(name) &name##_scalar, [ISA_NEON] = &name##_neon
#else
#define ISA_EACH(name) &name##_scalar
#endif
