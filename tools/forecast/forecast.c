#include "tools/forecast/forecast.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/numbers.h"

/* A curve extends by this factor below and above the intervals that Daly's formula gives. */
#define CURVE_REACH 16.0

/* Each refinement halves the spacing of the intervals that are tried around the best so far. */
enum { REFINEMENTS = 6 };

const struct policy_row forecast_policies[] = {
    [POLICY_RELAUNCH] = {RUNG_RELAUNCH, KEY_RESTART},
    [POLICY_ROLLBACK] = {RUNG_ROLLBACK, KEY_ROLLBACK},
    [POLICY_REBUILD] = {RUNG_REBUILD, KEY_REBUILD},
    [POLICY_REPLACE] = {RUNG_REPLACE, KEY_REPLACE},
};

static bool is_known(const struct forecast_settings *settings, enum policy policy) {
  return policy == POLICY_RELAUNCH || forecast_knows(settings, forecast_policies[policy].cost);
}

/* The lowest of the policy's rungs that repairs the harm and has a known cost. */
static enum rung rung_for(const struct forecast_settings *settings, enum policy policy,
                          enum harm harm) {
  static const bool repairs[POLICY_COUNT][HARM_COUNT] = {
      [POLICY_ROLLBACK] = {[HARM_MEMORY] = true, [HARM_STATE] = true},
      [POLICY_REBUILD] = {[HARM_MEMORY] = true},
      [POLICY_REPLACE] = {[HARM_MEMORY] = true, [HARM_RANK] = true}};
  enum rung lowest = RUNG_RELAUNCH;
  for (enum policy other = 0; other <= policy; other++)
    if (repairs[other][harm] && is_known(settings, other) && forecast_policies[other].rung < lowest)
      lowest = forecast_policies[other].rung;
  return lowest;
}

static struct simulated_job job_for(const struct forecast_settings *settings, enum policy policy) {
  struct simulated_job job = {.mtbf_s = clock_seconds(settings->mtbf_ns),
                              .stall_s = clock_seconds(settings->checkpoint_ns),
                              .write_s = clock_seconds(settings->write_ns),
                              .step_s = clock_seconds(settings->step_ns),
                              .overhead = policy >= POLICY_REBUILD ? settings->overhead : 0,
                              .ranks = settings->gpus > 0 ? (uint64_t)settings->gpus : 1,
                              .stripe = (uint64_t)settings->stripe,
                              .shares = (uint64_t)settings->shares,
                              .spares = settings->spares,
                              .failures_in_recovery = settings->failures_in_recovery};
  for (int rung = 0; rung < RUNG_COUNT; rung++)
    job.rung_s[rung] = clock_seconds(settings->rung_ns[rung]);
  for (enum harm harm = 0; harm < HARM_COUNT; harm++)
    job.rung_by_harm[harm] = rung_for(settings, policy, harm);
  return job;
}

/* Simulates a policy at one interval, and keeps the result if it is the policy's best so far. */
static struct simulation_result try_interval(struct policy_forecast *policy,
                                             const struct drawn_failures *failures,
                                             double interval_s) {
  struct simulation_result result = simulation_run(&policy->job, failures, interval_s);
  if (result.goodput > policy->best.result.goodput)
    policy->best.result = result;
  return result;
}

/* The search begins at Daly's interval for only those failures that send training back to a
 * checkpoint. Which failures do so does not depend on the interval, so one pilot run counts them.
 */
static void begin_search(struct policy_forecast *policy, const struct drawn_failures *failures) {
  const struct simulated_job *job = &policy->job;
  struct simulation_result pilot = simulation_run(job, failures, job->mtbf_s);
  double setback_mtbf_s = fmax(job->mtbf_s, pilot.training_s / (double)max_u64(1, pilot.setbacks));
  policy->best.result =
      simulation_run(job, failures, daly_interval_s(job->stall_s, setback_mtbf_s));
}

static void refine(struct policy_forecast *policy, const struct drawn_failures *failures,
                   double ratio) {
  for (int round = 0; round < REFINEMENTS; round++) {
    double centre_s = policy->best.result.interval_s;
    ratio = sqrt(ratio);
    try_interval(policy, failures, centre_s / ratio);
    try_interval(policy, failures, centre_s * ratio);
  }
}

/* Simulates each policy at geometrically spaced intervals, and returns the ratio between
 * neighbours. */
static double simulate_curves(struct forecast *forecast, const struct drawn_failures *failures) {
  struct policy_forecast *all = forecast->policies;
  double first_s = simulation_feasible_s(&all->job, forecast->daly_s / CURVE_REACH);
  double last_s = 0;
  double before_s = 0;
  for (int i = 0; i < POLICY_COUNT; i++)
    last_s = fmax(last_s, CURVE_REACH * all[i].best.result.interval_s);
  double ratio = pow(last_s / first_s, 1.0 / (CURVE_POINTS - 1));
  for (int point = 0; point < CURVE_POINTS; point++) {
    double interval_s = simulation_feasible_s(&all->job, first_s * pow(ratio, point));
    if (interval_s <= before_s)
      continue;
    for (int i = 0; i < POLICY_COUNT; i++)
      if (all[i].known)
        all[i].curve[forecast->curve_count] = try_interval(&all[i], failures, interval_s);
    before_s = interval_s;
    forecast->curve_count++;
  }
  return ratio;
}

/* A failure mix's count is itself a small sample, so the failure rate is far less certain than the
 * simulation. This finds the goodput at both ends of the rate's 95% interval. */
static void bound_by_rate(struct estimate *estimate, struct simulated_job job,
                          const struct forecast_settings *settings,
                          const struct drawn_failures *failures) {
  estimate->by_rate = (struct interval){NAN, NAN};
  if (settings->mtbf_given || !settings->mix.counted)
    return;
  struct interval expected = poisson_interval((uint64_t)settings->mix.total);
  double period_s = job.mtbf_s * settings->mix.total;
  job.mtbf_s = period_s / expected.high;
  estimate->by_rate.low = simulation_run(&job, failures, estimate->result.interval_s).goodput;
  job.mtbf_s = period_s / expected.low;
  estimate->by_rate.high = simulation_run(&job, failures, estimate->result.interval_s).goodput;
}

static void search(struct forecast *forecast, const struct forecast_settings *settings,
                   const struct drawn_failures *failures) {
  struct policy_forecast *all = forecast->policies;
  for (int i = 0; i < POLICY_COUNT; i++)
    if (all[i].known)
      begin_search(&all[i], failures);
  forecast->at_young = try_interval(&all[POLICY_RELAUNCH], failures, forecast->young_s);
  forecast->at_daly = try_interval(&all[POLICY_RELAUNCH], failures, forecast->daly_s);
  double ratio = simulate_curves(forecast, failures);
  for (struct policy_forecast *policy = all; policy < all + POLICY_COUNT; policy++) {
    if (!policy->known)
      continue;
    refine(policy, failures, ratio);
    bound_by_rate(&policy->best, policy->job, settings, failures);
    if (!settings->interval_ns)
      continue;
    policy->fixed.result =
        simulation_run(&policy->job, failures, clock_seconds(settings->interval_ns));
    bound_by_rate(&policy->fixed, policy->job, settings, failures);
    if (policy->fixed.result.goodput > policy->best.result.goodput)
      policy->best = policy->fixed;
  }
}

void forecast_make(struct forecast *forecast, const struct forecast_settings *settings) {
  const struct simulated_job *relaunch = &forecast->policies[POLICY_RELAUNCH].job;
  struct drawn_failures failures;
  *forecast = (struct forecast){0};
  for (enum policy policy = 0; policy < POLICY_COUNT; policy++) {
    forecast->policies[policy].known = is_known(settings, policy);
    forecast->policies[policy].job = job_for(settings, policy);
  }
  forecast->young_s = sqrt(2 * relaunch->stall_s * relaunch->mtbf_s);
  forecast->daly_s = daly_interval_s(relaunch->stall_s, relaunch->mtbf_s);
  simulation_draw(&failures, (uint64_t)settings->samples, settings->mix.shares, relaunch->ranks,
                  (uint64_t)settings->seed);
  search(forecast, settings, &failures);
  free(failures.list);
}
