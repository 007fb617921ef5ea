/* Chooses the codeword and the bits that a fault strikes, once its rank and region are known. */
#ifndef FAULT_INJECT_PLACEMENT_H
#define FAULT_INJECT_PLACEMENT_H

#include "fault/inject/targets.h"
#include "memory/dram/geometry.h"
#include "memory/region.h"

struct placement {
  const struct region *region;
  const struct extents *extents;
  const struct dram *dram;
};

/* Places the fault uniformly over what the targets allow. */
void placement_anywhere(const struct placement *placement, struct fault *fault,
                        const struct targets *targets, struct random *random);

/* Places the fault in the value at `offset`: at its bit `bit`, or at a random one if that is -1. */
void placement_in_value(const struct placement *placement, struct fault *fault, uint64_t offset,
                        int64_t bit, struct random *random);

/* Places a replayed fault where it was in the earlier run, which may have used another ECC code. A
 * data bit keeps its address, a check bit keeps its number, and a second bit stays in the codeword
 * of the first. Returns false if this run has no such place. */
bool placement_replay(const struct placement *placement, struct fault *fault);

#endif
