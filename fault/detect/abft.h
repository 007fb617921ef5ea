/* detect.abft: algorithm-based fault tolerance, after Huang and Abraham (1984).
 *
 * If C = A B, then the sums of C's rows are A times the sums of B's rows. That takes time in
 * proportion to the sizes of the matrices, and not to the product's work. The two sides are rounded
 * differently, so they are compared to a tolerance: docs/reference/detectors.md derives it. */
#pragma once

#include "base/arena.h"
#include "workload/compute/arithmetic.h"
#include "workload/compute/kernels.h"

/* Each array has a value for each row or column of the largest matrix. */
struct abft {
  const struct kernels *kernels;
  float *ones;
  float *right_sums;        /* of B's rows */
  double *right_magnitudes; /* the sums of the magnitudes in B's rows, where they are needed */
  float *expected, *sums;   /* of C's rows */
  float *magnitudes, *earlier_magnitudes; /* of C's rows, and of what the product was added to */
};

enum abft_finding {
  ABFT_AGREES,
  ABFT_DIFFERS,         /* by far more than rounding is ever seen to give */
  ABFT_BEYOND_ROUNDING, /* by more than rounding can give in the worst case */
};

void abft_allocate(struct abft *abft, const struct kernels *kernels, uint64_t longest_side,
                   struct arena *arena);

/* Call these just before and just after a product is computed. A row whose inputs are not finite,
 * or could overflow, is not judged. */
void abft_prepare(struct abft *abft, const struct operation *product);
enum abft_finding abft_verify(struct abft *abft, const struct operation *product);
