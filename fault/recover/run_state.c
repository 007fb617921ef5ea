#include "fault/recover/run_state.h"

#include <math.h>

#include "base/clock.h"
#include "base/statistics.h"

/* A run that has met no failure has no evidence that they are frequent. */
#define ASSUMED_MTBF_S 86400.0
#define ASSUMED_MIN_INTERVAL_S 60.0

double run_state_mtbf_s(const struct run_state *state) {
  double wall_s = clock_seconds(state->wall_ns);
  return state->restores ? wall_s / (double)state->restores : fmax(wall_s, ASSUMED_MTBF_S);
}

double run_state_daly_interval_s(const struct run_state *state) {
  if (state->checkpoints.median_stall_ns == 0)
    return NAN;
  double stall_s = clock_seconds(state->checkpoints.median_stall_ns);
  double interval_s = daly_interval_s(stall_s, run_state_mtbf_s(state));
  return state->restores ? interval_s : fmax(interval_s, ASSUMED_MIN_INTERVAL_S);
}
