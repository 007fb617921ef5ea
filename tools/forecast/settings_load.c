/* Loads a forecast's settings from its file, the command line, measured runs and the mix. */
#include <inttypes.h>
#include <math.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/units.h"
#include "run/scenario/option_reader.h"
#include "tools/forecast/forecast_settings.h"

static bool apply_file(struct option_reader reader, const char *name, struct error *error) {
  if (path_is_folder(name))
    return fail_input(error, "%s is a folder; for a run's costs write --from %s", name, name);
  reader.file = name;
  reader.folder = path_parent(name);
  struct document document;
  bool ok = document_read(&document, name, error);
  if (ok && lifetime_mix_is_at(name))
    ok = fail_input(error, "%s is a result of `lifetime`; write --from %s", name, name);
  if (ok && node_get(document.root, "failures"))
    ok = fail_input(error, "%s is a failure mix; write mix=%s", name, name);
  if (ok && document.root->kind != NODE_MAP)
    ok = fail_input(error, "%s:%d: a forecast's file is a map of keys, such as 'gpus: 512'", name,
                    document.root->line);
  ok = ok && option_reader_apply_children(&reader, (struct entry){"", 0, document.root}, error);
  document_free(&document);
  return ok;
}

/* A flag is another way to write its key, and has the same bounds. */
static bool apply_flags(const struct option_reader *reader, const struct arguments *arguments,
                        struct error *error) {
  struct {
    enum flag flag;
    enum forecast_key key;
    const char *name;
    struct shown value;
  } flags[] = {
      {FLAG_FROM, KEY_FROM, "--from", {""}},
      {FLAG_GPUS, KEY_GPUS, "--gpus", show_exact_number((double)arguments->gpus)},
      {FLAG_MTBF, KEY_MTBF, "--mtbf", show_exact_time(arguments->mtbf_ns)},
      {FLAG_CHECKPOINT_COST, KEY_CHECKPOINT, "--checkpoint-cost",
       show_exact_time(arguments->checkpoint_ns)},
      {FLAG_RESTART_COST, KEY_RESTART, "--restart-cost", show_exact_time(arguments->restart_ns)},
  };
  for (size_t i = 0; i < COUNT_OF(flags); i++) {
    if (!(arguments->flags & flags[i].flag))
      continue;
    const char *key = forecast_options.options[flags[i].key].key;
    char *text = flags[i].key == KEY_FROM ? (char *)arguments->from : flags[i].value.text;
    struct node value = {.kind = NODE_SCALAR, .text = text};
    if (!option_reader_apply(reader, (struct entry){key, 0, &value}, error))
      return fail_within(error, "%s, which sets ", flags[i].name);
    forecast_set_origin(reader->target, flags[i].key, ORIGIN_GIVEN, "%s", flags[i].name);
  }
  return true;
}

static bool read_settings(struct forecast_settings *settings, const struct arguments *arguments,
                          struct error *error) {
  struct option_origin origins[FORECAST_KEYS] = {{0}};
  struct option_reader reader = {
      .table = &forecast_options, .target = settings, .origins = origins, .refuse_repeats = true};
  *settings = (struct forecast_settings){0};
  options_reset(&forecast_options, settings);
  if (arguments->subject && !apply_file(reader, arguments->subject, error))
    return false;
  if (!option_reader_apply_overrides(&reader, arguments->overrides, arguments->override_count,
                                     error))
    return false;
  for (enum forecast_key key = 0; key < FORECAST_KEYS; key++) {
    if (origins[key].given && origins[key].overridden)
      forecast_set_origin(settings, key, ORIGIN_GIVEN, "the command line");
    else if (origins[key].given)
      forecast_set_origin(settings, key, ORIGIN_GIVEN, "%s:%d", arguments->subject,
                          origins[key].line);
  }
  return apply_flags(&reader, arguments, error);
}

/* A result of `lifetime` has a rate of failures and no costs, so --from makes it the mix. */
static bool take_lifetime(struct forecast_settings *settings, struct error *error) {
  if (!forecast_gives(settings, KEY_FROM) || !lifetime_mix_is_at(settings->from.text))
    return true;
  if (forecast_gives(settings, KEY_MIX) || forecast_gives(settings, KEY_MTBF))
    return fail_input(error, "from: %s gives the rate of failures, as mix and mtbf do; keep one",
                      settings->from.text);
  settings->mix_name = settings->from;
  settings->provenance[KEY_MIX] = settings->provenance[KEY_FROM];
  settings->provenance[KEY_FROM] = (struct provenance){ORIGIN_ASSUMED};
  return true;
}

/* Derives the job's MTBF from the failure mix, at the same failure rate for each GPU. */
static bool scale_mix(struct forecast_settings *settings, struct error *error) {
  const struct failure_mix *mix = &settings->mix;
  const struct option *bounds = &forecast_options.options[KEY_MTBF];
  if (!mix->gpus)
    return fail_input(error, "%s gives no rate; add gpus and period to it, or give --mtbf",
                      settings->mix_name.text);
  double mtbf_ns = (double)mix->period_ns / mix->total * (double)mix->gpus / (double)settings->gpus;
  if (mtbf_ns < bounds->least || mtbf_ns > bounds->most)
    return fail_input(error,
                      "%s gives this job a failure every %.3g s; that must be 1us to 36500d%s",
                      settings->mix_name.text, mtbf_ns / 1e9,
                      mtbf_ns > bounds->most ? ", so give more --gpus" : "");
  settings->mtbf_ns = (uint64_t)round(mtbf_ns);
  forecast_set_origin(settings, KEY_MTBF, settings->provenance[KEY_MIX].origin,
                      "the mix's %g failures in %s on %s GPUs, at the same rate for each GPU",
                      mix->total, show_seconds(clock_seconds(mix->period_ns)).text,
                      show_count(mix->gpus).text);
  return true;
}

static bool take_mix(struct forecast_settings *settings, struct error *error) {
  const struct failure_mix *mix = &settings->mix;
  if (!failure_mix_load(&settings->mix, settings->mix_name.text, error))
    return false;
  enum origin origin = mix->builtin ? ORIGIN_PRESET : ORIGIN_GIVEN;
  forecast_set_origin(settings, KEY_MIX, origin, "%s",
                      mix->source[0] ? mix->source : "it names no source");
  if (!forecast_knows(settings, KEY_GPUS) && mix->gpus) {
    settings->gpus = (int64_t)mix->gpus;
    forecast_set_origin(settings, KEY_GPUS, origin, "the mix's own");
  }
  return settings->mtbf_given || scale_mix(settings, error);
}

static bool check_stripe(const struct forecast_settings *settings, struct error *error) {
  int64_t members = settings->stripe + settings->shares;
  return !forecast_uses(settings, KEY_STRIPE) || settings->gpus >= members ||
         fail_input(error,
                    "a stripe of redundancy spans %" PRId64 " GPUs; give --gpus, that or more",
                    members);
}

bool forecast_settings_load(struct forecast_settings *settings, const struct arguments *arguments,
                            struct error *error) {
  if (!read_settings(settings, arguments, error) || !take_lifetime(settings, error))
    return false;
  settings->mtbf_given = forecast_gives(settings, KEY_MTBF);
  return forecast_take_measured_costs(settings, error) && forecast_check_effects(settings, error) &&
         take_mix(settings, error) && check_stripe(settings, error);
}
