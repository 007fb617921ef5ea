/* Writes a forecast as JSON, with its assumptions and the warnings about them. */
#include <inttypes.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/units.h"
#include "tools/forecast/forecast.h"

/* With fewer returns to a checkpoint than this, the best interval is mostly luck. */
enum { ENOUGH_SETBACKS = 100 };

#define HARDLY_ANY_GOODPUT 1e-3
#define WARN(warnings, ...) json_array_append_new(warnings, json_sprintf(__VA_ARGS__))

static const char *name_of(enum policy policy) {
  return rung_names[forecast_policies[policy].rung];
}

static json_t *describe_point(const struct simulation_result *point) {
  return json_pack("{so so so so}", "interval_s", json_figure(point->interval_s), "goodput",
                   json_figure(point->goodput), "low", json_figure(point->sampling.low), "high",
                   json_figure(point->sampling.high));
}

static json_t *describe_estimate(const struct estimate *estimate) {
  const struct simulation_result *point = &estimate->result;
  json_t *object = describe_point(point);
  json_put(object, "rate_low", json_figure(estimate->by_rate.low));
  json_put(object, "rate_high", json_figure(estimate->by_rate.high));
  json_put(object, "lost.checkpoints", json_figure(point->stalled));
  json_put(object, "lost.redone", json_figure(point->redone));
  json_put(object, "lost.redundancy", json_figure(point->redundancy));
  for (enum policy policy = 0; policy < POLICY_COUNT; policy++)
    json_put(json_at(object, "lost"), name_of(policy),
             json_figure(point->outages[forecast_policies[policy].rung]));
  return object;
}

static json_t *describe_policy(const struct policy_forecast *policy, size_t curve_count) {
  const struct simulation_result *best = &policy->best.result;
  json_t *object = json_pack("{s{} s{}}", "rungs", "answered");
  json_t *curve = json_array();
  for (enum harm harm = 0; harm < HARM_COUNT; harm++)
    json_put(json_at(object, "rungs"), harm_names[harm],
             json_text(rung_names[policy->job.rung_by_harm[harm]]));
  for (enum policy other = 0; other < POLICY_COUNT; other++)
    json_put(json_at(object, "answered"), name_of(other),
             json_count(best->recoveries[forecast_policies[other].rung]));
  json_put(object, "second_failures", json_count(best->second_failures));
  json_put(object, "stripes_lost", json_count(best->stripes_lost));
  json_put(object, "setbacks", json_count(best->setbacks));
  json_put(object, "best", describe_estimate(&policy->best));
  json_put(object, "fixed",
           policy->fixed.result.interval_s > 0 ? describe_estimate(&policy->fixed) : json_null());
  for (size_t i = 0; i < curve_count; i++)
    json_array_append_new(curve, describe_point(&policy->curve[i]));
  json_put(object, "curve", curve);
  return object;
}

static void put_policies(json_t *object, const struct forecast *forecast) {
  json_t *known = json_object();
  json_t *left_out = json_object();
  for (enum policy policy = 0; policy < POLICY_COUNT; policy++) {
    if (forecast->policies[policy].known)
      json_put(known, name_of(policy),
               describe_policy(&forecast->policies[policy], forecast->curve_count));
    else
      json_put(left_out, name_of(policy),
               json_sprintf("its cost is unknown; give %s, or --from a run that had a %s",
                            forecast_options.options[forecast_policies[policy].cost].key,
                            name_of(policy)));
  }
  json_put(object, "policies", known);
  json_put(object, "left_out", left_out);
}

/* `from` and `baseline` are not listed, since the values that came from those runs name them. */
static bool is_assumption(const struct forecast_settings *settings, enum forecast_key key) {
  bool may_be_unset = !forecast_options.options[key].default_text && key != KEY_SPARES;
  return key != KEY_FROM && key != KEY_BASELINE && forecast_uses(settings, key) &&
         (!may_be_unset || forecast_knows(settings, key));
}

static json_t *describe_assumptions(const struct forecast_settings *settings) {
  static const char *const origins[] = {[ORIGIN_ASSUMED] = "assumed",
                                        [ORIGIN_PRESET] = "preset",
                                        [ORIGIN_GIVEN] = "given",
                                        [ORIGIN_MEASURED] = "measured"};
  json_t *echo = options_echo(&forecast_options, settings);
  json_t *object = json_object();
  for (enum forecast_key key = 0; key < FORECAST_KEYS; key++) {
    const struct option *option = &forecast_options.options[key];
    const void *field = (const char *)settings + option->offset;
    bool time = option->type == OPTION_TIME;
    if (is_assumption(settings, key))
      json_object_set_new(object, option->key,
                          json_pack("{so so ss so}", "value",
                                    time ? json_figure(clock_seconds(*(const uint64_t *)field))
                                         : json_incref(json_at(echo, option->key)),
                                    "unit", json_text(time ? "s" : NULL), "origin",
                                    origins[settings->provenance[key].origin], "source",
                                    json_text(settings->provenance[key].source)));
  }
  json_decref(echo);
  return object;
}

static void warn_of_costs(json_t *warnings, const struct forecast_settings *settings) {
  static const struct {
    enum forecast_key key;
    const char *text;
  } guesses[] = {
      {KEY_CHECKPOINT, "the cost of a checkpoint is a guess; give --checkpoint-cost or --from"},
      {KEY_RESTART, "the cost of a relaunch is a guess; give --restart-cost, or --from a run that "
                    "had one"},
      {KEY_OVERHEAD,
       "redundancy is taken to be free, which flatters the policies that use it; give "
       "cost.redundancy or baseline"}};
  for (size_t i = 0; i < COUNT_OF(guesses); i++)
    if (forecast_uses(settings, guesses[i].key) && !forecast_knows(settings, guesses[i].key))
      json_array_append_new(warnings, json_text(guesses[i].text));
  if (settings->from_world_ranks > settings->from_ranks)
    WARN(warnings,
         "measured costs are those of %" PRIu64 " real rank%s of a job of %" PRIu64
         ", at true sizes; the whole job would also share its network and storage, and take longer "
         "to relaunch",
         settings->from_ranks, settings->from_ranks == 1 ? "" : "s", settings->from_world_ranks);
  else if (forecast_gives(settings, KEY_FROM))
    WARN(warnings,
         "measured costs are those of a run on %" PRIu64
         " rank%s, and are not scaled to a larger cluster or model",
         settings->from_ranks, settings->from_ranks == 1 ? "" : "s");
  if (settings->mix.chips)
    WARN(warnings,
         "the only failures are the detected memory errors that `lifetime` simulated, with %" PRIu64
         " chip%s to each GPU; a real cluster also fails in other ways",
         settings->mix.chips, settings->mix.chips == 1 ? "" : "s");
  if (settings->page_cache)
    WARN(warnings, "the page cache may have served a checkpoint that the run loaded, so a disk "
                   "would take longer");
}

static void warn_of_results(json_t *warnings, const struct forecast *forecast,
                            const struct forecast_settings *settings) {
  double kept_s = forecast->policies[POLICY_RELAUNCH].fixed.result.interval_s;
  if (kept_s > 1.01 * clock_seconds(settings->interval_ns))
    WARN(warnings,
         "the interval is raised to %s, since it must be whole steps and no shorter than a write",
         show_seconds(kept_s).text);
  for (enum policy policy = 0; policy < POLICY_COUNT; policy++) {
    const struct simulation_result *best = &forecast->policies[policy].best.result;
    if (!forecast->policies[policy].known)
      continue;
    if (best->goodput < HARDLY_ANY_GOODPUT)
      WARN(warnings,
           "under %s, failures come too fast for the job to get on, and no interval helps",
           name_of(policy));
    else if (best->setbacks < ENOUGH_SETBACKS)
      WARN(warnings,
           "under %s, training went back to a checkpoint only %" PRIu64
           " times, too few to tell the best interval",
           name_of(policy), best->setbacks);
  }
}

json_t *forecast_describe(const struct forecast *forecast,
                          const struct forecast_settings *settings) {
  const struct simulation_result *best = &forecast->policies[POLICY_RELAUNCH].best.result;
  json_t *warnings = json_array();
  json_t *object = json_pack("{ss ss ss}", "kind", "forecast", "label",
                             "A forecast: simulated from its assumptions, not measured.", "version",
                             TRAINMEM_VERSION);
  json_put(object, "gpus",
           forecast_uses(settings, KEY_GPUS) ? json_integer(settings->gpus) : json_null());
  json_put(object, "mtbf_s", json_figure(clock_seconds(settings->mtbf_ns)));
  json_put(object, "young_s", json_figure(forecast->young_s));
  json_put(object, "daly_s", json_figure(forecast->daly_s));
  json_put(object, "best_interval_s", json_figure(best->interval_s));
  json_put(object, "goodput", json_figure(best->goodput));
  json_put(object, "at_young", describe_point(&forecast->at_young));
  json_put(object, "at_daly", describe_point(&forecast->at_daly));
  json_put(object, "harms", forecast_uses(settings, KEY_MIX) ? json_object() : json_null());
  for (enum harm harm = 0; forecast_uses(settings, KEY_MIX) && harm < HARM_COUNT; harm++)
    json_put(json_at(object, "harms"), harm_names[harm], json_figure(settings->mix.shares[harm]));
  json_put(object, "assumptions", describe_assumptions(settings));
  warn_of_costs(warnings, settings);
  warn_of_results(warnings, forecast, settings);
  json_put(object, "warnings", warnings);
  put_policies(object, forecast);
  return object;
}
