/* Reads a result of `trainmem lifetime` as a failure mix. Each memory of its fleet is one GPU's,
 * and each interruption harms that GPU's memory. */
#include <inttypes.h>

#include "base/clock.h"
#include "tools/forecast/forecast_settings.h"
#include "tools/lifetime/lifetime_result.h"

/* Returns NULL if there is no such result. A pipe is left alone, since it can be read only once. */
static json_t *read_lifetime(const char *name) {
  struct path file = path_is_folder(name) ? path_join(name, LIFETIME_FILE) : path_join("", name);
  json_t *result = file_size(file.text) > 0 ? json_load_file(file.text, 0, NULL) : NULL;
  if (strcmp(json_text_at(result, "kind"), LIFETIME_KIND) == 0)
    return result;
  json_decref(result);
  return NULL;
}

bool lifetime_mix_is_at(const char *name) {
  json_t *result = read_lifetime(name);
  bool found = result != NULL;
  json_decref(result);
  return found;
}

bool lifetime_mix_load(struct failure_mix *mix, const char *name, struct error *error) {
  json_t *result = read_lifetime(name);
  *mix = (struct failure_mix){.chips = json_count_at(result, "devices"),
                              .gpus = json_count_at(result, "fleet"),
                              .period_ns = NS_PER_S * 3600 * HOURS_PER_DAY,
                              .total = json_figure_at(result, "interruptions_per_day.mean"),
                              .shares[HARM_MEMORY] = 1};
  text_format(mix->source, sizeof mix->source,
              "`lifetime` under %.20s, from %" PRIu64 " simulated interruptions; %s",
              json_text_at(result, "memory.ecc"),
              json_count_at(result, "interruptions_per_day.count"),
              json_text_at(result, "table.source"));
  json_decref(result);
  if (mix->total == 0)
    return fail_input(error,
                      "%s: `lifetime` met no interruption, so it gives no rate; run it with "
                      "more --trials, or a code that detects errors",
                      name);
  return (mix->total > 0 && mix->chips > 0 && mix->gpus > 0 && mix->gpus <= FAILURE_MIX_MAX_GPUS) ||
         fail_input(error, "%s: its devices, fleet or interruptions_per_day is missing or invalid",
                    name);
}
