/* AdamW as PyTorch defines it, applied in place to an owned block.
 *
 * A piece is updated in scratch, and stored only if all its inputs verified. At the first that does
 * not, the block stops. A later call goes on from there, so no value is ever updated twice. A GPU's
 * kernel cannot stop, so it leaves out the damaged granules, and a later call does just those.
 *
 * A replay needs the step's weights, and a cache may have to ask their owner for them again. So
 * there the moments are updated first, which uses the gradients up, and master only after a vote.
 * The bits are the same. */
#ifndef WORKLOAD_OPTIMIZER_OPTIMIZER_H
#define WORKLOAD_OPTIMIZER_OPTIMIZER_H

#include "comm/ps/cache_home.h"
#include "workload/compute/kernels.h"

struct adamw {
  double lr, beta1, beta2, eps, weight_decay;
};

enum update_kind { UPDATE_WHOLE, UPDATE_MOMENTS, UPDATE_MASTER };
struct parts update_parts(enum update_kind kind); /* that it changes */

struct optimizer {
  struct adamw adamw;
  const struct kernels *kernels;
  struct server *server;
  uint8_t *const *deltas; /* by owned region; unless NULL, each gets old XOR new */
  float *pieces[OWNED_REGIONS];
  float *gradients;

  /* On a GPU, by round: where the update in hand began, and the granules that it has yet to do. */
  uint64_t *firsts;
  uint16_t *pending;
};

void optimizer_allocate(struct optimizer *optimizer, const struct adamw *adamw,
                        struct server *server, const struct kernels *kernels,
                        uint8_t *const *deltas, struct arena *arena);

/* Steps count from 1. */
struct adamw_step adamw_for_step(const struct adamw *adamw, uint64_t step);

/* The step in hand's update, from the sum in `gradients`. Both return the span of `master` that
 * they got through; the moments' are the same. */
struct span optimizer_update(struct optimizer *optimizer, const struct block *block,
                             enum update_kind kind);
bool optimizer_is_pending(const struct optimizer *optimizer, uint64_t round, enum update_kind kind);

/* A block's update number `count`, from `first` on, by a gradient as it came over the wire. */
struct span optimizer_apply(struct optimizer *optimizer, const struct block *block, uint64_t first,
                            uint64_t count, const uint8_t *gradient);

#endif
