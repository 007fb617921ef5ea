#include "run/job/checkpoint_policy.h"

#include <math.h>

#include "base/clock.h"

#define LONG_RUN_S 600.0
#define RETRY_AFTER_S 60.0

/* The first steps are slower than the rest, so a run's length is not judged from them alone. */
#define JUDGE_LENGTH_AFTER_NS (10 * NS_PER_S)

static bool is_burn_in(const struct scenario *scenario) {
  return scenario->layout == LAYOUT_PER_HOST && scenario->on_loss == ON_LOSS_RESTART;
}

static bool is_long(const struct scenario *scenario, const struct run_state *state) {
  double elapsed_s = clock_seconds(state->wall_ns);
  if (state->checkpoints.by_default || elapsed_s >= LONG_RUN_S)
    return true;
  if (scenario->duration_ns && clock_seconds(scenario->duration_ns) < LONG_RUN_S)
    return false;
  if (scenario->given_steps < 0) /* only the duration ends it */
    return true;
  if (state->wall_ns < JUDGE_LENGTH_AFTER_NS || state->furthest_step == 0)
    return false;
  double step_s = elapsed_s / (double)state->furthest_step;
  return step_s * (double)scenario->steps >= LONG_RUN_S;
}

bool checkpoint_policy_is_on_by_default(const struct scenario *scenario,
                                        const struct run_state *state) {
  return scenario->checkpoints_unset && !is_burn_in(scenario) && is_long(scenario, state);
}

bool checkpoint_policy_is_on(const struct scenario *scenario, const struct run_state *state) {
  return scenario_has_checkpoints(scenario) || checkpoint_policy_is_on_by_default(scenario, state);
}

bool checkpoint_policy_needs_first(const struct scenario *scenario, const struct run_state *state) {
  const struct checkpoint_state *record = &state->checkpoints;
  if (scenario_has_checkpoints(scenario))
    return !record->have_one;
  bool tried = record->attempted || record->have_one;
  return !tried && checkpoint_policy_is_on_by_default(scenario, state);
}

uint64_t checkpoint_policy_due_ns(const struct scenario *scenario, const struct run_state *state) {
  const struct period *every = &scenario->checkpoint_every;
  const struct checkpoint_state *record = &state->checkpoints;
  if (every->ns)
    return record->taken_ns + every->ns;
  if (!every->automatic && !checkpoint_policy_is_on_by_default(scenario, state))
    return UINT64_MAX;
  if (checkpoint_policy_needs_first(scenario, state))
    return 0;
  double interval_s = run_state_daly_interval_s(state); /* NaN if no checkpoint could be begun */
  return record->taken_ns + clock_ns_of(isnan(interval_s) ? RETRY_AFTER_S : interval_s);
}

bool checkpoint_policy_is_due(const struct scenario *scenario, const struct run_state *state) {
  uint64_t every_steps = (uint64_t)scenario->checkpoint_every.steps;
  uint64_t taken_step = state->checkpoints.taken_step;
  if (state->steps == taken_step)
    return false;
  if (every_steps > 0)
    return state->steps / every_steps > taken_step / every_steps;
  return state->wall_ns >= checkpoint_policy_due_ns(scenario, state);
}

bool checkpoint_policy_saves_on_stop(const struct scenario *scenario) {
  return scenario_has_checkpoints(scenario) || !is_burn_in(scenario);
}
