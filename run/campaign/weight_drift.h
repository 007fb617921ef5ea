/* How far a trial's master weights have ended from those of the fault-free run. The copy of those
 * serves only this measurement, after the trial is over. */
#pragma once

#include "workload/optimizer/train_state.h"

/* Returns a copy of this rank's `master` region, which the caller frees. */
float *weight_drift_copy(const struct train_state *state);

/* Collective: the L2 norm of the difference between the weights and `reference`, over that of
 * `reference`. It is not finite if a weight is not. */
double weight_drift_measure(const struct train_state *state, const float *reference);
