/* AdamW as PyTorch defines it, applied in place to an owned block.
 *
 * A piece is updated in scratch, and stored only if its weights and both moments verified. At the
 * first that does not, the block stops, and its version records how far it got. A later call goes
 * on from there, so no value is ever updated twice. */
#ifndef WORKLOAD_OPTIMIZER_H
#define WORKLOAD_OPTIMIZER_H

#include "comm/server.h"
#include "workload/kernels.h"

struct adamw {
  double lr, beta1, beta2, eps, weight_decay;
};

struct optimizer {
  struct adamw_step step;
  const struct kernels *kernels;
  struct server *server;
  float *pieces[OWNED_REGIONS];
  float *gradients;
};

void optimizer_carve(struct optimizer *optimizer, struct server *server,
                     const struct kernels *kernels, struct arena *arena);

/* Steps count from 1. */
struct adamw_step adamw_for_step(const struct adamw *adamw, uint64_t step);

/* Returns the span of `master` that it updated; the moments' are the same. Unless `deltas` are
 * NULL, each gets old XOR new for that span of its region. */
struct span optimizer_update(struct optimizer *optimizer, const struct block *block,
                             struct contributions gradients, uint8_t *const *deltas);

#endif
