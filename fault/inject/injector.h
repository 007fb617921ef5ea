/* Flips bits in this rank's regions, through their observer hook, and tells only the ledger.
 *
 * An aimed fault strikes a data word just before a load of it. Any other strikes a uniformly drawn
 * bit, check bits included, whether or not it is live. Progress through a step is measured in bytes
 * moved, so that the same seed gives the same strikes on any machine. */
#ifndef FAULT_INJECT_INJECTOR_H
#define FAULT_INJECT_INJECTOR_H

#include "fault/inject/arrivals.h"
#include "fault/inject/ledger.h"
#include "fault/inject/targets.h"
#include "workload/traffic.h"

struct injector_options {
  const struct fault_spec *specs;
  size_t spec_count;
  uint64_t seed;
  uint64_t steps;
  const struct partition *partition;
  struct memory *memory;
  struct ledger *ledger;
};

struct injector {
  struct injector_options options;
  struct source *sources; /* one for each specification */
  struct extents extents[REGION_COUNT];
  struct traffic planned; /* this rank's, in one step */
  uint64_t planned_bytes;
  struct shot *shots; /* this rank's aimed faults, by step */
  size_t shot_count;
  size_t first_armed, end_armed; /* those of the step in hand that have yet to strike */
  uint64_t step;
  uint64_t moved_bytes; /* so far in the step */
  uint64_t loaded_bytes[REGION_COUNT];
  uint64_t check_at_bytes; /* when next to look for arrivals */
};

bool injector_open(struct injector *injector, const struct injector_options *options,
                   struct error *error);
void injector_begin_step(struct injector *injector, uint64_t step);
void injector_end_step(struct injector *injector);

/* Tells the ledger of the aimed faults whose step never came. */
void injector_close(struct injector *injector);

#endif
