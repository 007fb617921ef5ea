#include "memory/isa.h"

#include <stddef.h>
#include <sys/auxv.h>

const char *const isa_names[] = {"scalar", "avx2", "avx512", "neon", NULL};

bool isa_available(enum isa isa) {
#ifdef __x86_64__
  if (isa == ISA_AVX2)
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("pclmul");
  if (isa == ISA_AVX512)
    return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vbmi") &&
           __builtin_cpu_supports("gfni") && __builtin_cpu_supports("vpclmulqdq");
#elif defined(__aarch64__)
  if (isa == ISA_NEON)
    return getauxval(AT_HWCAP) & HWCAP_CRC32;
#endif
  return isa == ISA_SCALAR;
}

enum isa isa_best(void) {
  enum isa isa = ISA_COUNT - 1;
  while (!isa_available(isa))
    isa--;
  return isa;
}

enum isa isa_after(enum isa isa) {
  do
    isa++;
  while (isa < ISA_COUNT && !isa_available(isa));
  return isa;
}
