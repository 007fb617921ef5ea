/* Stands between a rank and OpenBLAS, and flips the lowest bit of one entry of each product that
 * runs on the CPU that BAD_CPU names. */
#include <cblas.h>
#include <dlfcn.h>
#include <sched.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

void cblas_sgemm(const enum CBLAS_ORDER Order, const enum CBLAS_TRANSPOSE TransA,
                 const enum CBLAS_TRANSPOSE TransB, const blasint M, const blasint N,
                 const blasint K, const float alpha, const float *A, const blasint lda,
                 const float *B, const blasint ldb, const float beta, float *C, const blasint ldc) {
  __typeof__(&cblas_sgemm) real = (__typeof__(&cblas_sgemm))dlsym(RTLD_NEXT, "cblas_sgemm");
  const char *bad_cpu = getenv("BAD_CPU");
  uint32_t bits = 0;
  real(Order, TransA, TransB, M, N, K, alpha, A, lda, B, ldb, beta, C, ldc);
  if (!bad_cpu || sched_getcpu() != strtol(bad_cpu, NULL, 10))
    return;
  memcpy(&bits, C, sizeof bits);
  bits ^= 1;
  memcpy(C, &bits, sizeof bits);
}
