#include "cli/checkpoint_policy.h"

#include <math.h>

#include "base/clock.h"

#define LONG_RUN_S 600.0
#define RETRY_AFTER_S 60.0

/* The first steps are slower than the rest, so a run's length is not judged from them alone. */
#define JUDGE_LENGTH_AFTER_NS (10 * NS_PER_S)

static bool is_burn_in(const struct scenario *scenario) {
  return scenario->layout == LAYOUT_PER_HOST && scenario->on_loss == ON_LOSS_RESTART;
}

static bool is_long(const struct scenario *scenario, const struct books *books) {
  double elapsed_s = clock_seconds(books->wall_ns);
  if (books->checkpoints.by_default || elapsed_s >= LONG_RUN_S)
    return true;
  if (scenario->duration_ns && clock_seconds(scenario->duration_ns) < LONG_RUN_S)
    return false;
  if (scenario->given_steps < 0) /* only the duration ends it */
    return true;
  if (books->wall_ns < JUDGE_LENGTH_AFTER_NS || books->furthest_step == 0)
    return false;
  double step_s = elapsed_s / (double)books->furthest_step;
  return step_s * (double)scenario->steps >= LONG_RUN_S;
}

bool checkpoint_policy_is_on_by_default(const struct scenario *scenario,
                                        const struct books *books) {
  return scenario->checkpoints_unset && !is_burn_in(scenario) && is_long(scenario, books);
}

bool checkpoint_policy_is_on(const struct scenario *scenario, const struct books *books) {
  return scenario_has_checkpoints(scenario) || checkpoint_policy_is_on_by_default(scenario, books);
}

bool checkpoint_policy_needs_first(const struct scenario *scenario, const struct books *books) {
  const struct checkpoint_record *record = &books->checkpoints;
  if (scenario_has_checkpoints(scenario))
    return !record->on_shelf;
  bool tried = record->published > 0 || record->failed > 0 || record->on_shelf;
  return !tried && checkpoint_policy_is_on_by_default(scenario, books);
}

uint64_t checkpoint_policy_due_ns(const struct scenario *scenario, const struct books *books) {
  const struct period *every = &scenario->checkpoint_every;
  const struct checkpoint_record *record = &books->checkpoints;
  if (every->ns)
    return record->taken_ns + every->ns;
  if (!every->automatic && !checkpoint_policy_is_on_by_default(scenario, books))
    return UINT64_MAX;
  if (checkpoint_policy_needs_first(scenario, books))
    return 0;
  double interval_s = books_daly_s(books); /* not a number if none could even be begun */
  return record->taken_ns + clock_ns_of(isnan(interval_s) ? RETRY_AFTER_S : interval_s);
}

bool checkpoint_policy_is_due(const struct scenario *scenario, const struct books *books) {
  uint64_t every_steps = (uint64_t)scenario->checkpoint_every.steps;
  uint64_t taken_step = books->checkpoints.taken_step;
  if (books->kept.steps == taken_step)
    return false;
  if (every_steps > 0)
    return books->kept.steps / every_steps > taken_step / every_steps;
  return books->wall_ns >= checkpoint_policy_due_ns(scenario, books);
}

bool checkpoint_policy_saves_on_stop(const struct scenario *scenario) {
  return scenario_has_checkpoints(scenario) || !is_burn_in(scenario);
}
