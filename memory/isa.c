#include "memory/isa.h"

#include <stddef.h>
#include <sys/auxv.h>

const char *const isa_names[] = {"scalar", "avx2", "avx512bw", "avx512", "neon", NULL};

bool isa_available(enum isa isa) {
#ifdef __x86_64__
  bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("pclmul");
  bool avx512bw = avx2 && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  if (isa == ISA_AVX2)
    return avx2;
  if (isa == ISA_AVX512BW)
    return avx512bw;
  if (isa == ISA_AVX512)
    return avx512bw && __builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("gfni") &&
           __builtin_cpu_supports("vpclmulqdq");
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
