/* Fixes the codeword and the bits that a fault strikes, once its rank and region are known. */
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

/* Uniformly over what the targets allow. */
void place_anywhere(const struct placement *placement, struct fault *fault,
                    const struct targets *targets, struct random *random);

/* In the value at `offset`, and at its `bit` unless that is -1. */
void place_in_value(const struct placement *placement, struct fault *fault, uint64_t offset,
                    int64_t bit, struct random *random);

/* Where it was in an earlier run, whose code may have been another. A data bit keeps its address, a
 * check bit its number, and a second bit stays in the first one's codeword. False if there is no
 * such place here. */
bool place_as_before(const struct placement *placement, struct fault *fault);

#endif
