/* What the injector's files share. injector_step.c decides when a fault strikes, injector_place.c
 * which bits it strikes, and injector_strike.c applies it. */
#pragma once

#include "fault/inject/injector.h"

static inline struct region *injector_region(const struct injector *injector, enum region_id id) {
  return &injector->options.memory->regions[id];
}

/* Places the fault in the value at `offset`: at its bit `bit`, or at a random one if that is -1. */
void injector_place_in_value(const struct injector *injector, struct fault *fault, uint64_t offset,
                             int64_t bit, struct random *random);

/* Places the fault uniformly over the values that the targets allow. */
void injector_place_in_target(const struct injector *injector, struct fault *fault,
                              const struct targets *targets, struct random *random);

/* The same, but over check bits and padding too, if the targets allow those. */
void injector_place_anywhere(const struct injector *injector, struct fault *fault,
                             const struct targets *targets, struct random *random);

/* Places a replayed fault where it was in the earlier run, which may have used another ECC code. A
 * data bit keeps its address, a check bit keeps its number, and a second bit stays in the codeword
 * of the first. Returns false if this run has no such place. */
bool injector_place_replayed(const struct injector *injector, struct fault *fault);

/* Draws the bit and the position of a fault in flight, and arms it for this step. */
void injector_arm_in_flight(struct injector *injector, struct fault *fault,
                            const struct targets *targets, struct random *random);

/* Arms a replayed fault in flight where it was. Returns false if its value has no such bit now. */
bool injector_arm_replayed(struct injector *injector, struct fault *fault);

/* Injects a fault whose place is known, and records it in the ledger. */
void injector_strike(struct injector *injector, struct fault *fault);

/* Forces the stuck cells that lie under a span of a region back to their stuck values. */
void injector_apply_permanent(struct injector *injector, struct region *region, uint64_t offset,
                              uint64_t bytes);

/* Returns how many leading bytes of a span have no stuck cell under them. */
uint64_t injector_bytes_before_permanent(const struct injector *injector,
                                         const struct region *region, uint64_t offset,
                                         uint64_t bytes);

/* Stalls this rank for the delay of each of its permanent `slow` faults. */
void injector_apply_slowdowns(const struct injector *injector);

/* Tells the ranks that read this rank's shared weights whether they must watch their loads. */
void injector_arm_readers(const struct injector *injector);
