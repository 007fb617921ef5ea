/* Which kernel OpenBLAS runs, and on how many threads. */
#include <cblas.h>
#include <dlfcn.h>

#include "workload/compute/real.h"

const char *real_blas_kernel(void) {
  return openblas_get_corename();
}

/* The build is chosen when the program is loaded, and only the OpenMP one brings a runtime with it.
 * So the runtime is looked up, and not linked. */
struct real_blas real_blas_open(void) {
  openblas_set_num_threads(1);
  return (struct real_blas){(void (*)(int))dlsym(RTLD_DEFAULT, "omp_set_num_threads")};
}

/* Before each product, the OpenMP build takes its number of threads from the OpenMP runtime, in
 * place of what openblas_set_num_threads() gave it. The runtime keeps that number by thread. */
void real_blas_use_one_thread(const struct real_blas *blas) {
  if (blas->omp_set_num_threads)
    blas->omp_set_num_threads(1);
}
