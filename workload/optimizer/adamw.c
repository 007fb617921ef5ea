#include "workload/optimizer/adamw.h"

/* By squaring, because pow() rounds differently from one C library to the next. */
static double power(double base, uint64_t exponent) {
  double result = 1;
  for (; exponent; exponent /= 2) {
    if (exponent % 2)
      result *= base;
    base *= base;
  }
  return result;
}

struct adamw_step adamw_for_step(const struct adamw *adamw, uint64_t step) {
  return (struct adamw_step){.decay = (float)(1 - adamw->lr * adamw->weight_decay),
                             .one_minus_beta1 = (float)(1 - adamw->beta1),
                             .beta2 = (float)adamw->beta2,
                             .one_minus_beta2 = (float)(1 - adamw->beta2),
                             .rate = (float)(adamw->lr / (1 - power(adamw->beta1, step))),
                             .root_correction2 = (float)(1 / sqrt(1 - power(adamw->beta2, step))),
                             .eps = (float)adamw->eps,
                             .gradient_scale = 1};
}

const struct adamw_kernels *adamw_kernels_for(enum isa isa) {
  static const struct adamw_kernels *const by_isa[ISA_COUNT] = {ISA_EACH(adamw_kernels)};
  return by_isa[isa];
}
