/* detect.redundant: computes a share of the operations a second time, on the same rank and into
 * another buffer. The arithmetic is repeatable, so the two results must have the same bits. */
#pragma once

#include "base/arena.h"
#include "workload/compute/arithmetic.h"

struct redundant {
  double share;
  uint64_t seed;
  float *second; /* has room for the largest output */
  uint64_t capacity;
};

void redundant_allocate(struct redundant *redundant, double share, uint64_t seed,
                        uint64_t output_values, struct arena *arena);

/* Whether a step's item is in the share. Each step has another sample, and its replay the same. */
bool redundant_samples(const struct redundant *redundant, uint64_t step, uint64_t item);

/* Call these just before and just after an operation is computed. The second computes it again, and
 * returns whether the results agree. */
void redundant_prepare(struct redundant *redundant, const struct operation *operation);
bool redundant_verify(struct redundant *redundant, const struct arithmetic *arithmetic,
                      const struct operation *operation);
