#include "tools/probe/probe_settings.h"

#include "base/numbers.h"
#include "base/text.h"
#include "memory/host/pointer_chase.h"
#include "run/scenario/scenario.h"

/* The keys that give a range of sizes, which `size` replaces. */
static const char *const range_keys[] = {"min_size", "max_size", "per_doubling"};

static bool has_key(const struct option_table *table, const char *key) {
  return options_find(table, key) || options_have_section(table, key);
}

/* Tells a key that belongs to another probe or to `run` from one that does not exist. */
static bool refuse_key(const struct option_reader *reader, struct entry entry,
                       struct error *error) {
  const struct option_table *table = reader->table;
  const struct probe_settings *settings = reader->target;
  const char *key = entry.key;
  char keys[256] = "";
  for (size_t i = 0; i < table->count; i++)
    text_append(keys, sizeof keys, "%s%s", i ? ", " : "", table->options[i].key);
  bool known = has_key(&scenario_options, key) || text_starts_with(key, "faults");
  for (int other = 0; other < PROBE_COUNT; other++)
    known |= has_key(&probe_options[other], key);
  return fail_input(error, "%s: %s `probe %s`, which takes only %s", key,
                    known ? "has no effect on" : "is not a key of", probe_names[settings->id],
                    keys);
}

static bool check_conflicts(const struct probe_settings *settings, struct error *error) {
  bool channels = probe_settings_has(settings, "channels");
  for (size_t i = 0; i < COUNT_OF(range_keys); i++)
    if (probe_settings_has(settings, "size") && probe_settings_has(settings, range_keys[i]))
      return fail_input(error, "%s: has no effect with size, which measures only one; keep either",
                        range_keys[i]);
  if (channels != probe_settings_has(settings, "speed") ||
      (!channels && probe_settings_has(settings, "channel_bits")))
    return fail_input(error, "the theoretical bandwidth needs both channels and speed, such as "
                             "channels=8 speed=3200");
  if (settings->tier.kind == TIER_MODELLED)
    return fail_input(error, "memory.place: a probe of a model would only give its figures back; "
                             "use numa:N or file:PATH, or `run` for what a model delivers");
  return settings->stride_bytes % CHASE_LINE_BYTES == 0 ||
         fail_input(error, "stride: must be a multiple of %dB", CHASE_LINE_BYTES);
}

bool probe_settings_load(struct probe_settings *settings, const char *name, char *const *overrides,
                         size_t override_count, struct error *error) {
  char names[64] = "";
  int id = name ? text_find(probe_names, name) : -1;
  text_append_list(names, sizeof names, probe_names);
  if (id < 0)
    return fail_input(error, "name a probe: trainmem probe WHAT, which is one of %s", names);
  *settings = (struct probe_settings){.id = id};
  options_reset(&probe_options[id], settings);
  struct option_reader reader = {.table = &probe_options[id],
                                 .target = settings,
                                 .origins = settings->origins,
                                 .apply_other = refuse_key};
  return option_reader_apply_overrides(&reader, overrides, override_count, error) &&
         check_conflicts(settings, error);
}

bool probe_settings_has(const struct probe_settings *settings, const char *key) {
  const struct option_table *table = &probe_options[settings->id];
  const struct option *option = options_find(table, key);
  return option && settings->origins[option - table->options].given;
}

json_t *probe_settings_echo(const struct probe_settings *settings) {
  json_t *echo = options_echo(&probe_options[settings->id], settings);
  for (size_t i = 0; i < COUNT_OF(range_keys); i++)
    if (probe_settings_has(settings, "size") && json_at(echo, range_keys[i]))
      json_put(echo, range_keys[i], json_null());
  if (json_is_null(json_at(echo, "channels")))
    json_put(echo, "channel_bits", json_null());
  return echo;
}
