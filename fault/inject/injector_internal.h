/* What the injector's files share. injector_step.c follows the training step and its memory
 * accesses. It asks injector_aimed.c and injector_timed.c which faults are due, and those two apply
 * them through injector_strike.c. */
#ifndef FAULT_INJECT_INJECTOR_INTERNAL_H
#define FAULT_INJECT_INJECTOR_INTERNAL_H

#include "fault/inject/arrivals.h"
#include "fault/inject/injector.h"
#include "fault/inject/placement.h"

/* How far this run has got through one fault source. */
struct source_cursor {
  const struct fault_source *source;
  struct arrivals arrivals;
  size_t next_in_trace;
  uint64_t key; /* of the random sequence that gives its faults their ids */
};

static inline struct region *injector_region(const struct injector *injector, enum region_id id) {
  return &injector->options.memory->regions[id];
}

static inline struct placement injector_placement(const struct injector *injector,
                                                  enum region_id id) {
  return (struct placement){injector_region(injector, id), &injector->options.extents[id],
                            injector->options.dram};
}

/* Whether the fault is on this rank, and no earlier process of the run has injected it. */
bool injector_owns(const struct injector *injector, const struct fault *fault);

/* Injects a fault whose place is known, and records it in the ledger. */
void injector_strike(struct injector *injector, struct fault *fault);

/* Forces the stuck cells that lie under a span of a region back to their stuck values. */
void injector_apply_permanent(struct injector *injector, struct region *region, uint64_t offset,
                              uint64_t bytes);

/* Stalls this rank for the delay of each of its permanent `slow` faults. */
void injector_apply_slowdowns(const struct injector *injector);

/* Tells the ranks that read this rank's shared weights whether they must watch their loads. */
void injector_arm_readers(const struct injector *injector);

/* Draws this rank's aimed faults from all the sources. */
bool injector_plan_aimed(struct injector *injector, struct error *error);

/* Makes the aimed faults of the current step wait for their loads. */
void injector_arm_aimed(struct injector *injector);

/* Injects the aimed faults that wait for this load, which is about to happen. */
void injector_strike_aimed(struct injector *injector, struct span load);

/* Injects the process faults that need no particular load and are still waiting: a server may have
 * made no load in the step. */
void injector_strike_unconditional(struct injector *injector);

/* Records the waiting aimed faults below index `end` as not injected. */
void injector_miss_aimed(struct injector *injector, size_t end, bool final);

/* Sets up the cursor of each source, past the faults that earlier processes injected. */
void injector_open_cursors(struct injector *injector);

/* Injects the random and traced faults that are due by now, and sets `check_at_bytes`. */
void injector_strike_due(struct injector *injector, bool step_is_over);

/* Records the rest of every fault trace as not injected. */
void injector_miss_traces(struct injector *injector);

#endif
