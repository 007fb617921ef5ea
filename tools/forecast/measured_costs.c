/* Takes a forecast's step, checkpoint and recovery costs from the results of real runs. */
#include <inttypes.h>
#include <math.h>

#include "base/numbers.h"
#include "report/export/result_common.h"
#include "report/folder/run_folder.h"
#include "run/scenario/scenario.h"
#include "tools/forecast/forecast_settings.h"

static bool read_run(const char *key, const char *folder, json_t **result, struct error *error) {
  if (!run_folder_read_result(folder, result, error))
    return fail_within(error, "%s: ", key);
  scenario_add_missing_keys(*result);
  return (!result_is_campaign(*result) && json_figure_at(*result, "step_seconds.p50") > 0) ||
         fail_input(error, "%s: %s is not a run that has finished a step", key, folder);
}

/* Sets a key to a measured value: the `how` ("mean", say, or NULL) of `count` samples. Returns
 * false, and sets nothing, if the run has no such figure or the user gave the key. */
static bool take_measured(struct forecast_settings *settings, enum forecast_key key, double value,
                          const char *how, uint64_t count) {
  const struct option *option = &forecast_options.options[key];
  double scaled = option->type == OPTION_TIME ? round(value * 1e9) : value;
  if (forecast_gives(settings, key) || count == 0 ||
      !(scaled >= option->least && scaled <= option->most))
    return false;
  *(uint64_t *)(void *)((char *)settings + option->offset) = (uint64_t)scaled;
  if (how)
    forecast_set_origin(settings, key, ORIGIN_MEASURED, "%s: %s of %" PRIu64, settings->from.text,
                        how, count);
  else
    forecast_set_origin(settings, key, ORIGIN_MEASURED, "%s", settings->from.text);
  return true;
}

/* The replay phase is left out, since the simulation derives it from the checkpoint interval. */
static bool take_rung(struct forecast_settings *settings, enum forecast_key key, enum rung rung,
                      const json_t *result) {
  const json_t *record = json_at(json_at(result, "recovery"), rung_names[rung]);
  double total_s = 0;
  for (int phase = 0; phase < PHASE_COUNT; phase++)
    if (phase != PHASE_REPLAY)
      total_s += json_figure_at(json_at(record, "phases"), phase_names[phase]);
  return take_measured(settings, key, total_s, "mean", json_count_at(record, "count"));
}

/* Returns whether any cost was taken from the run. */
static bool take_costs(struct forecast_settings *settings, const json_t *result) {
  uint64_t checkpoints = json_count_at(result, "checkpoint.count");
  uint64_t redundant = json_count_at(result, "redundancy.shares");
  bool loads = take_rung(settings, KEY_RESTART, RUNG_RELAUNCH, result);
  loads |= take_rung(settings, KEY_ROLLBACK, RUNG_ROLLBACK, result);
  settings->page_cache = loads && json_count_at(result, "checkpoint.page_cache_loads") > 0;
  settings->from_ranks = json_array_size(json_at(result, "ranks"));

  /* Each rank of a share does the work of one GPU of the whole job, and it is that job which fails.
   */
  settings->from_world_ranks = json_count_at(result, "scenario.world.ranks");
  if (settings->from_world_ranks && !forecast_gives(settings, KEY_GPUS)) {
    settings->gpus = (int64_t)settings->from_world_ranks;
    forecast_set_origin(settings, KEY_GPUS, ORIGIN_MEASURED, "%s: world.ranks",
                        settings->from.text);
  }

  bool any = loads;
  any |= take_rung(settings, KEY_REPLACE, RUNG_REPLACE, result);
  any |= take_rung(settings, KEY_REBUILD, RUNG_REBUILD, result);
  any |= take_measured(settings, KEY_STEP, json_figure_at(result, "step_seconds.p50"), "median",
                       json_count_at(result, "steps_completed"));
  any |= take_measured(settings, KEY_CHECKPOINT, json_figure_at(result, "checkpoint.stall.p50_s"),
                       "median", checkpoints);
  any |= take_measured(settings, KEY_WRITE, json_figure_at(result, "checkpoint.write.p50_s"),
                       "median", checkpoints);
  take_measured(settings, KEY_STRIPE, json_figure_at(result, "redundancy.stripe"), NULL, redundant);
  take_measured(settings, KEY_SHARES, json_figure_at(result, "redundancy.shares"), NULL, redundant);
  return any;
}

/* Two runs show the cost of redundancy only if that is all that differs between them. */
static bool check_pair(const json_t *with, const json_t *without, struct error *error) {
  static const char *const alike[] = {
      "model.parameters",    "pipeline.replicas",     "scenario.pipeline",     "scenario.batch",
      "scenario.compute",    "scenario.precision",    "scenario.device",       "scenario.isa",
      "scenario.sharding",   "scenario.sync",         "scenario.cache",        "scenario.link",
      "scenario.memory.ecc", "scenario.memory.scrub", "scenario.memory.place", "scenario.parallel",
      "scenario.world",      "scenario.framework",    "scenario.recompute"};
  if (!json_count_at(with, "redundancy.shares") || json_count_at(without, "redundancy.shares"))
    return fail_input(error, "baseline: it must be a run without redundancy, and --from one with");
  for (size_t i = 0; i < COUNT_OF(alike); i++)
    if (!json_equal(json_at(with, alike[i]), json_at(without, alike[i])))
      return fail_input(error, "baseline: it must be the same job as --from, but %s differs",
                        alike[i]);
  return true;
}

static bool take_overhead(struct forecast_settings *settings, const json_t *with,
                          struct error *error) {
  json_t *without = NULL;
  bool ok = read_run("baseline", settings->baseline.text, &without, error) &&
            check_pair(with, without, error);
  if (ok) {
    double ratio =
        json_figure_at(with, "step_seconds.p50") / json_figure_at(without, "step_seconds.p50");
    settings->overhead = fmax(0, ratio - 1);
    forecast_set_origin(settings, KEY_OVERHEAD, ORIGIN_MEASURED,
                        "%s: median step %.3g times that of %s", settings->from.text, ratio,
                        settings->baseline.text);
  }
  json_decref(without);
  return ok;
}

bool forecast_take_measured_costs(struct forecast_settings *settings, struct error *error) {
  const char *from = settings->from.text;
  bool compared = forecast_gives(settings, KEY_BASELINE);
  if (compared && forecast_gives(settings, KEY_OVERHEAD))
    return fail_input(error, "baseline: has no effect with cost.redundancy; keep either");
  if (!forecast_gives(settings, KEY_FROM))
    return !compared || fail_input(error, "baseline: needs --from, a run with redundancy");
  json_t *result = NULL;
  bool ok = read_run("from", from, &result, error);
  if (ok && !take_costs(settings, result) && !compared)
    ok = fail_input(error, "from: has no effect, since every cost that %s measured is also given",
                    from);
  if (ok && !forecast_knows(settings, KEY_CHECKPOINT))
    ok = fail_input(
        error,
        "from: %s took no checkpoint; run it with checkpoint.every, or give --checkpoint-cost",
        from);
  if (ok && compared)
    ok = take_overhead(settings, result, error);
  json_decref(result);
  return ok;
}
