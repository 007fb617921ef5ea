/* detect.spike: compares a step's loss and gradient norm with the highest of the steps before it.
 * A ratio to the highest needs no warm-up, unlike a variance, and suits signals that fall. */
#pragma once

#include <stdint.h>

#include "fault/detect/detector.h"

enum { SPIKE_WINDOW = 32 };

/* Start from zeroes. Entries are kept by step, so those that a rollback has undone are ignored. */
struct spike_history {
  struct {
    uint64_t step; /* 0 if the entry is empty */
    struct step_signals signals;
  } entries[SPIKE_WINDOW];
};

/* Whether either signal is over `factor` times its highest value in the last SPIKE_WINDOW steps, or
 * is NaN. It is false if none of those steps has been recorded. */
bool spike_found(const struct spike_history *history, uint64_t step, struct step_signals signals,
                 double factor);

/* Records a step that was accepted. Signals that are not finite are left out, since nothing could
 * exceed them. */
void spike_record(struct spike_history *history, uint64_t step, struct step_signals signals);
