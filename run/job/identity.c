#include "run/job/identity.h"

#include "base/json_diff.h"
#include "base/text.h"
#include "run/job/job_describe.h"

void identity_drop_paths(json_t *scenario) {
  for (size_t i = 0; i < scenario_options.count; i++) {
    const struct option *option = &scenario_options.options[i];
    if (option->type == OPTION_PATH || option->type == OPTION_PRESET)
      json_put(scenario, option->key, json_null());
  }
}

void identity_drop_local_keys(json_t *scenario) {
  identity_drop_paths(scenario);
  json_put(scenario, "isa", json_null());
  json_t *places = json_at(scenario, "memory.place");
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    if (text_starts_with(json_text_at(places, region_names[region]), "file:"))
      json_put(places, region_names[region], json_text("file"));
}

void identity_copy_keys(json_t *into, const json_t *from, const char *const *keys) {
  for (; *keys; keys++)
    json_object_set(into, *keys, json_at(from, *keys));
}

struct identity_diff identity_compare(json_t *stored, json_t *present, const char *verb) {
  enum { ENOUGH_BYTES = 400 }; /* leaves room in an error for the folder's name and a remedy */
  struct identity_diff diff = {""};
  json_t *list = differences_between(stored, present);
  size_t shown = 0;
  for (; shown < json_array_size(list) && strlen(diff.text) < ENOUGH_BYTES; shown++) {
    const json_t *one = json_array_get(list, shown);
    text_append(diff.text, sizeof diff.text, "%s%s was %s and %s %s", shown ? "; " : "",
                json_text_at(one, "key"), differences_spell(json_at(one, "a")).text, verb,
                differences_spell(json_at(one, "b")).text);
  }
  if (shown < json_array_size(list))
    text_append(diff.text, sizeof diff.text, "; and %zu more", json_array_size(list) - shown);
  json_decref(list);
  json_decref(stored);
  json_decref(present);
  return diff;
}

uint64_t identity_fingerprint(const struct job *job) {
  static const char *const local_fields[] = {"faults.sources", "tiers", "machine", "warnings",
                                             NULL};
  json_t *description = job_describe(job);
  for (const char *const *field = local_fields; *field; field++)
    json_put(description, *field, json_null());
  identity_drop_local_keys(json_at(description, "scenario"));
  /* A fault entry's files are known by the hash of their contents. */
  for (size_t i = 0; i < job->source_count; i++) {
    json_t *fault = json_array_get(json_at(description, "scenario.faults"), i);
    json_put(fault, "table", json_hex(source_hash(&job->sources[i])));
    json_put(fault, "replay", json_null());
    json_put(fault, "log", json_null());
  }
  uint64_t hash = json_hash(description);
  json_decref(description);
  return hash;
}
