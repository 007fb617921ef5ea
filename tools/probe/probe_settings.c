#include "tools/probe/probe_settings.h"

#include <string.h>
#include <strings.h>

#include "base/numbers.h"
#include "base/text.h"
#include "memory/host/pointer_chase.h"
#include "run/scenario/scenario.h"

enum { MAX_KEY_BYTES = 160 };

static const char *const sweep_keys[] = {"min_size", "max_size", "per_doubling"};

static bool choose(struct probe_settings *settings, const char *name, struct error *error) {
  char names[64] = "";
  int id = name ? text_find(probe_names, name) : -1;
  text_append_list(names, sizeof names, probe_names);

  if (id < 0)
    return fail_input(error, "name a probe: trainmem probe WHAT, which is one of %s", names);
  *settings = (struct probe_settings){.id = id};
  options_reset(&probe_options[id], settings);
  return true;
}

static bool knows(const struct option_table *table, const char *key) {
  struct error ignored;
  return options_find(table, key, &ignored) || options_have_section(table, key) ||
         options_find_whole(table, key);
}

static bool refuse_key(enum probe_id id, const char *key, struct error *error) {
  const struct option_table *table = &probe_options[id];
  char keys[256] = "";
  for (size_t i = 0; i < table->count; i++)
    text_append(keys, sizeof keys, "%s%s", i ? ", " : "", table->options[i].key);
  bool known = knows(&scenario_options, key) || text_starts_with(key, "faults");
  for (int other = 0; other < PROBE_COUNT; other++)
    known |= knows(&probe_options[other], key);
  return fail_input(error, "%s: %s `probe %s`, which takes only %s", key,
                    known ? "has no effect on" : "is not a key of", probe_names[id], keys);
}

static bool apply(struct probe_settings *settings, const char *key, const struct node *value,
                  struct error *error) {
  const struct option_table *table = &probe_options[settings->id];
  const struct option *whole = options_find_whole(table, key);
  const struct option *option = whole ? whole : options_find(table, key, error);
  bool has_parts = option ? !whole && option_has_parts(option) : options_have_section(table, key);
  if (has_parts && value->kind == NODE_MAP) {
    for (const struct entry *entry = value->entries; entry < value->entries + value->count;
         entry++) {
      char inner[MAX_KEY_BYTES];
      text_format(inner, sizeof inner, "%s.%s", key, entry->key);
      if (!apply(settings, inner, entry->value, error))
        return false;
    }
    return true;
  }
  if (!option)
    return has_parts ? fail_input(error, "%s: is a section; set a key under it", key)
                     : refuse_key(settings->id, key, error);
  settings->given[option - table->options] = value->kind != NODE_NULL;
  return (whole ? option_set_part(whole, settings, key + strlen(whole->key) + 1, value, error)
                : option_set(option, settings, value, "", error)) ||
         fail_within(error, "%s: ", key);
}

static bool apply_override(struct probe_settings *settings, const char *text, struct error *error) {
  char key[MAX_KEY_BYTES];
  struct document document;
  const char *value = strchr(text, '=') + 1;
  text_format(key, sizeof key, "%.*s", (int)(value - 1 - text), text);
  if (!value[0])
    return fail_input(error, "%s: no value follows '='; write %s=null for the default", key, key);
  bool ok = (document_parse(&document, NULL, value, strlen(value), error) ||
             fail_within(error, "%s: ", key)) &&
            apply(settings, key, document.root, error);
  document_free(&document);
  return ok;
}

static bool check_together(const struct probe_settings *settings, struct error *error) {
  bool channels = probe_settings_give(settings, "channels");
  for (size_t i = 0; i < COUNT_OF(sweep_keys); i++)
    if (probe_settings_give(settings, "size") && probe_settings_give(settings, sweep_keys[i]))
      return fail_input(error, "%s: has no effect with size, which measures only one; keep either",
                        sweep_keys[i]);
  if (channels != probe_settings_give(settings, "speed") ||
      (!channels && probe_settings_give(settings, "channel_bits")))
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
  bool ok = choose(settings, name, error);
  for (size_t i = 0; ok && i < override_count; i++)
    ok = apply_override(settings, overrides[i], error);
  return ok && check_together(settings, error);
}

bool probe_settings_give(const struct probe_settings *settings, const char *key) {
  struct error ignored;
  const struct option_table *table = &probe_options[settings->id];
  const struct option *option = options_find(table, key, &ignored);
  return option && settings->given[option - table->options];
}

/* Those that had no effect are null, so that the rest can be given again. */
json_t *probe_settings_echo(const struct probe_settings *settings) {
  json_t *echo = options_echo(&probe_options[settings->id], settings);
  for (size_t i = 0; i < COUNT_OF(sweep_keys); i++)
    if (probe_settings_give(settings, "size") && json_at(echo, sweep_keys[i]))
      json_put(echo, sweep_keys[i], json_null());
  if (json_is_null(json_at(echo, "channels")))
    json_put(echo, "channel_bits", json_null());
  return echo;
}
