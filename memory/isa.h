/* The instruction sets that kernels exist for. Every set gives the same bits; only speed differs.
 */
#ifndef MEMORY_ISA_H
#define MEMORY_ISA_H

#include <stdbool.h>

enum isa { ISA_SCALAR, ISA_AVX2, ISA_AVX512, ISA_NEON, ISA_COUNT };
extern const char *const isa_names[ISA_COUNT + 1];

bool isa_available(enum isa isa);
enum isa isa_best(void);

/* The next that is available, or ISA_COUNT. ISA_SCALAR is the first everywhere. */
enum isa isa_after(enum isa isa);

/* A file named *_isa.c is compiled once for each set, with ISA_IS_avx2 or the like defined. It
 * names what it defines ISA_NAME(table), and the rest of the program sees the copies through these
 * two. */
#define ISA_PASTE(name, suffix) name##_##suffix
#define ISA_EXPAND(name, suffix) ISA_PASTE(name, suffix)
#define ISA_NAME(name) ISA_EXPAND(name, ISA_SUFFIX)
#define ISA_DECLARE(type, name)                                                                    \
  extern const type name##_scalar, name##_avx2, name##_avx512, name##_neon
#ifdef __x86_64__
#define ISA_EACH(name) &name##_scalar, &name##_avx2, &name##_avx512
#elif defined(__aarch64__)
#define ISA_EACH(name) &name##_scalar, [ISA_NEON] = &name##_neon
#else
#define ISA_EACH(name) &name##_scalar
#endif

#endif
