#include "tools/forecast/forecast_settings.h"

#include "run/scenario/option.h"

#define AT(field) offsetof(struct forecast_settings, field)
#define MICROSECOND 1e3
#define DAYS(count) ((count)*86400e9)

/* tests/tools/forecast_e2e.c checks that docs/reference/forecast.md lists every key. */
static const struct option options[FORECAST_KEYS] = {
    [KEY_MIX] = {"mix", OPTION_PRESET, AT(mix_name), "llama-3",
                 .help = "The failures by cause: a preset, a file, or a result of lifetime."},
    [KEY_GPUS] = {"gpus", OPTION_COUNT, AT(gpus), NULL, .least = 1, .most = FAILURE_MIX_MAX_GPUS,
                  .help = "As --gpus. If unset, those of the mix."},
    [KEY_MTBF] = {"mtbf", OPTION_TIME, AT(mtbf_ns), NULL, .least = MICROSECOND, .most = DAYS(36500),
                  .help = "As --mtbf. If unset, that of the mix, scaled to the GPUs."},
    [KEY_FAILURES_IN_RECOVERY] = {"failures_in_recovery", OPTION_SWITCH, AT(failures_in_recovery),
                                  "on",
                                  .help =
                                      "With off, no failure comes during an outage, as in a run."},
    [KEY_FROM] = {"from", OPTION_PATH, AT(from), NULL, .help = "As --from."},
    [KEY_BASELINE] = {"baseline", OPTION_PATH, AT(baseline), NULL,
                      .help = "A run of the same job without redundancy, to measure "
                              "cost.redundancy against."},
    [KEY_STEP] =
        {"cost.step", OPTION_TIME, AT(step_ns), "0s", .most = DAYS(1),
         .help = "A step's time. Intervals are whole steps, and a spare redoes the current one."},
    [KEY_CHECKPOINT] = {"cost.checkpoint", OPTION_TIME, AT(checkpoint_ns), "60s",
                        .least = MICROSECOND, .most = DAYS(30), .help = "As --checkpoint-cost."},
    [KEY_WRITE] = {"cost.write", OPTION_TIME, AT(write_ns), "0s", .most = DAYS(30),
                   .help = "From the end of the stall until the checkpoint can be used."},
    [KEY_RESTART] = {"cost.restart", OPTION_TIME, AT(rung_ns[RUNG_RELAUNCH]), "5m",
                     .most = DAYS(30), .help = "As --restart-cost: a relaunch, less its replay."},
    [KEY_ROLLBACK] = {"cost.rollback", OPTION_TIME, AT(rung_ns[RUNG_ROLLBACK]), NULL,
                      .most = DAYS(30),
                      .help = "Loading a checkpoint within the job, less the replay."},
    [KEY_REPLACE] = {"cost.replace", OPTION_TIME, AT(rung_ns[RUNG_REPLACE]), NULL, .most = DAYS(30),
                     .help = "A spare taking a dead rank's place, less the replay."},
    [KEY_REBUILD] = {"cost.rebuild", OPTION_TIME, AT(rung_ns[RUNG_REBUILD]), NULL, .most = DAYS(30),
                     .help = "Rebuilding damaged memory from redundancy."},
    [KEY_OVERHEAD] = {"cost.redundancy", OPTION_NUMBER, AT(overhead), "0", .most = 10,
                      .help = "How much longer redundancy makes a step: 0.02 for 2%."},
    [KEY_STRIPE] = {"redundancy.stripe", OPTION_COUNT, AT(stripe), "1", .least = 1, .most = 1024,
                    .help = "The ranks whose data a stripe covers; 1 is a mirror."},
    [KEY_SHARES] = {"redundancy.shares", OPTION_COUNT, AT(shares), "1", .least = 1, .most = 8,
                    .help = "The members that a stripe can lose."},
    [KEY_SPARES] = {"spares", OPTION_COUNT, AT(spares), NULL, .most = FAILURE_MIX_MAX_GPUS,
                    .help = "The spares that each launch has. If unset, they never run out."},
    [KEY_INTERVAL] = {"interval", OPTION_TIME, AT(interval_ns), NULL, .least = MICROSECOND,
                      .most = DAYS(3650),
                      .help = "Also forecast for this much training between checkpoints."},
    [KEY_SAMPLES] = {"samples", OPTION_COUNT, AT(samples), "50000",
                     .least = SIMULATION_MIN_FAILURES, .most = 1e6,
                     .help = "How many failures are simulated."},
    [KEY_SEED] = {"seed", OPTION_COUNT, AT(seed), "1", .most = (double)INT64_MAX,
                  .help = "Decides the failures that are drawn."},
};

const struct option_table forecast_options = {options, FORECAST_KEYS, "trainmem forecast --help",
                                              NULL};

void forecast_set_origin(struct forecast_settings *settings, enum forecast_key key,
                         enum origin origin, const char *format, ...) {
  struct provenance *provenance = &settings->provenance[key];
  provenance->origin = origin;
  TEXT_FORMAT_VARARGS(provenance->source, format);
}

bool forecast_knows(const struct forecast_settings *settings, enum forecast_key key) {
  return settings->provenance[key].origin != ORIGIN_ASSUMED;
}

bool forecast_gives(const struct forecast_settings *settings, enum forecast_key key) {
  return settings->provenance[key].origin == ORIGIN_GIVEN;
}

/* Completes "has no effect ..." for a key that has none. NULL if the key has an effect. */
static const char *why_unused(const struct forecast_settings *settings, enum forecast_key key) {
  bool redundant = forecast_knows(settings, KEY_REBUILD) || forecast_knows(settings, KEY_REPLACE);
  bool scaled = !settings->mtbf_given;
  switch (key) {
  case KEY_MIX:
    if (scaled || redundant || forecast_knows(settings, KEY_ROLLBACK))
      return NULL;
    return "with an mtbf when every failure is met by a relaunch; drop one, or give "
           "cost.rollback, cost.rebuild or cost.replace";
  case KEY_GPUS:
    if (scaled || (redundant && settings->failures_in_recovery))
      return NULL;
    return "with an mtbf, which is the whole job's, unless a stripe can be struck twice; "
           "keep either";
  case KEY_STRIPE:
  case KEY_SHARES:
    if (redundant && !settings->failures_in_recovery)
      return "with failures_in_recovery=off, since no stripe is then struck twice";
    /* fall through */
  case KEY_BASELINE:
  case KEY_OVERHEAD:
    return redundant ? NULL : "without cost.rebuild or cost.replace, given or measured";
  case KEY_SPARES:
    return forecast_knows(settings, KEY_REPLACE) ? NULL : "without cost.replace, given or measured";
  default:
    return NULL;
  }
}

bool forecast_uses(const struct forecast_settings *settings, enum forecast_key key) {
  return !why_unused(settings, key);
}

bool forecast_check_effects(const struct forecast_settings *settings, struct error *error) {
  for (enum forecast_key key = 0; key < FORECAST_KEYS; key++)
    if (forecast_gives(settings, key) && !forecast_uses(settings, key))
      return fail_input(error, "%s (from %s): has no effect %s", forecast_options.options[key].key,
                        settings->provenance[key].source, why_unused(settings, key));
  return true;
}
