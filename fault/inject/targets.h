/* The places in the whole job that an entry of the fault list may strike. Every rank builds the
 * same table and makes the same draws, so ranks agree on which of them is struck without a
 * message. */
#pragma once

#include "base/random.h"
#include "comm/comm.h"
#include "fault/inject/fault.h"
#include "workload/parallel/region_extents.h"

struct targets {
  const struct fault_spec *spec;
  struct value_selection values; /* the tensor and index that the entry names, if any */
  uint64_t *ends;                /* by rank, and then region or site: the running total of places */
  size_t cells;
};

/* Fails, with the reason, if the entry allows no place at all. The caller frees `ends` even then.
 */
bool targets_build(struct targets *targets, const struct fault_spec *spec,
                   const struct partition *partition, struct error *error);

/* Whether the entry names a tensor or an index, and so allows only values and no check bits. */
bool targets_are_values(const struct targets *targets);

/* Draws the fault's rank, and its region or site, each in proportion to the places that it has. */
void targets_draw_rank(const struct targets *targets, struct random *random, struct fault *fault);

/* The places that the entry allows on the fault's rank, and in its region or at its site. */
uint64_t targets_places(const struct targets *targets, const struct fault *fault);

/* The region that a message's values are for, or REGION_COUNT if faults do not strike it. */
enum region_id targets_region_of_message(enum tag tag);

/* The size of each value in a message for a region. */
uint64_t targets_message_value_bytes(const struct partition *partition, enum region_id region);

/* Draws one allowed value of a region, and returns its offset. */
uint64_t targets_draw_value(const struct targets *targets, const struct extents *extents,
                            struct random *random);
