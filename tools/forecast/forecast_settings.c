#include "tools/forecast/forecast_settings.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/units.h"

void forecast_credit(struct forecast_settings *settings, enum forecast_key key, enum origin origin,
                     const char *format, ...) {
  struct provenance *provenance = &settings->of[key];
  va_list values;
  provenance->origin = origin;
  va_start(values, format);
  vsnprintf(provenance->source, sizeof provenance->source, format, values);
  va_end(values);
}

bool forecast_knows(const struct forecast_settings *settings, enum forecast_key key) {
  return settings->of[key].origin != ORIGIN_ASSUMED;
}

bool forecast_gives(const struct forecast_settings *settings, enum forecast_key key) {
  return settings->of[key].origin == ORIGIN_GIVEN;
}

bool forecast_has_redundancy(const struct forecast_settings *settings) {
  return forecast_knows(settings, KEY_REBUILD) || forecast_knows(settings, KEY_REPLACE);
}

/* What the key needs in order to have an effect, or NULL if it has one. */
static const char *lack_of(const struct forecast_settings *settings, enum forecast_key key) {
  bool redundant = forecast_has_redundancy(settings);
  bool scaled = !settings->mtbf_given;
  switch (key) {
  case KEY_MIX:
    return scaled || redundant || forecast_knows(settings, KEY_ROLLBACK)
               ? NULL
               : "with an mtbf when every failure is met by a relaunch; drop one, or give "
                 "cost.rollback, cost.rebuild or cost.replace";
  case KEY_GPUS:
    return scaled || (redundant && settings->failures_in_recovery)
               ? NULL
               : "with an mtbf, which is the whole job's, unless a stripe can be struck twice; "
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
  return !lack_of(settings, key);
}

static bool check_effects(const struct forecast_settings *settings, struct error *error) {
  for (enum forecast_key key = 0; key < FORECAST_KEYS; key++)
    if (forecast_gives(settings, key) && !forecast_uses(settings, key))
      return fail_input(error, "%s (from %s): has no effect %s", forecast_options.options[key].key,
                        settings->of[key].source, lack_of(settings, key));
  return true;
}

static bool scale_mix(struct forecast_settings *settings, struct error *error) {
  const struct mix *mix = &settings->mix;
  const struct option *bounds = &forecast_options.options[KEY_MTBF];
  if (!mix->gpus)
    return fail_input(error, "%s gives no rate; add gpus and period to it, or give --mtbf",
                      settings->mix_name.text);
  double mtbf_ns = (double)mix->period_ns / mix->total * (double)mix->gpus / (double)settings->gpus;
  if (mtbf_ns < bounds->least || mtbf_ns > bounds->most)
    return fail_input(error, "%s gives this job a failure every %.3g s; that must be 1us to 36500d",
                      settings->mix_name.text, mtbf_ns / 1e9);
  settings->mtbf_ns = (uint64_t)round(mtbf_ns);
  forecast_credit(settings, KEY_MTBF, settings->of[KEY_MIX].origin,
                  "the mix's %g failures in %s on %s GPUs, at the same rate for each GPU",
                  mix->total, show_seconds(clock_seconds(mix->period_ns)).text,
                  show_count(mix->gpus).text);
  return true;
}

static bool take_mix(struct forecast_settings *settings, struct error *error) {
  const struct mix *mix = &settings->mix;
  if (!mix_load(&settings->mix, settings->mix_name.text, error))
    return false;
  enum origin origin = mix->shipped ? ORIGIN_PRESET : ORIGIN_GIVEN;
  forecast_credit(settings, KEY_MIX, origin, "%s",
                  mix->source[0] ? mix->source : "it names no source");
  if (!forecast_gives(settings, KEY_GPUS) && mix->gpus) {
    settings->gpus = (int64_t)mix->gpus;
    forecast_credit(settings, KEY_GPUS, origin, "the mix's own");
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
  if (!forecast_settings_read(settings, arguments, error))
    return false;
  settings->mtbf_given = forecast_gives(settings, KEY_MTBF);
  return forecast_settings_measure(settings, error) && check_effects(settings, error) &&
         take_mix(settings, error) && check_stripe(settings, error);
}
