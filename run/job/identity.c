#include "run/job/identity.h"

#include <math.h>

#include "base/json_diff.h"
#include "base/text.h"

void identity_drop_paths(json_t *scenario) {
  for (size_t i = 0; i < scenario_options.count; i++) {
    const struct option *option = &scenario_options.options[i];
    if (option->type == OPTION_PATH || option->type == OPTION_PRESET)
      json_put(scenario, option->key, json_null());
  }
}

/* The one list of keys that may differ between hosts: paths, `isa`, and the files of tiers. */
static void drop_local_keys(json_t *scenario) {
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
  json_t *list = json_diff_list(stored, present);
  size_t shown = 0;
  for (; shown < json_array_size(list) && strlen(diff.text) < ENOUGH_BYTES; shown++) {
    const json_t *one = json_array_get(list, shown);
    text_append(diff.text, sizeof diff.text, "%s%s was %s and %s %s", shown ? "; " : "",
                json_text_at(one, "key"), json_diff_show_value(json_at(one, "a")).text, verb,
                json_diff_show_value(json_at(one, "b")).text);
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
  drop_local_keys(json_at(description, "scenario"));
  /* A fault entry's files are known by the hash of their contents. */
  for (size_t i = 0; i < job->source_count; i++) {
    json_t *fault = json_array_get(json_at(description, "scenario.faults"), i);
    json_put(fault, "table", json_hex(fault_source_hash(&job->sources[i])));
    json_put(fault, "replay", json_null());
    json_put(fault, "log", json_null());
  }
  uint64_t hash = json_hash(description);
  json_decref(description);
  return hash;
}

json_t *identity_of_campaign(const struct job *job) {
  json_t *hashes = json_array();
  for (size_t i = 0; i < job->source_count; i++)
    json_array_append_new(hashes, json_hex(fault_source_hash(&job->sources[i])));
  return json_pack("{so}", "table_hashes", hashes);
}

/* Replaces the path of each FIT table in the fault list by the rates that it holds. */
static void put_tables(json_t *fields, const json_t *result, bool with_hashes) {
  json_t *faults = json_at(fields, "faults");
  const json_t *sources = json_at(result, "faults.sources");
  const json_t *hashes = json_at(result, "identity.table_hashes");
  for (size_t i = 0; i < json_array_size(sources); i++) {
    const json_t *source = json_array_get(sources, i);
    size_t entry = json_count_at(source, "entry");
    json_t *table = json_pack("{sO?}", "fit_per_device", json_at(source, "fit_per_device"));
    if (with_hashes)
      json_object_set(table, "hash", json_array_get(hashes, entry));
    json_put(json_array_get(faults, entry), "table", table);
  }
}

/* Turns a scenario echo into the fields that decide the trials, under the names that users know.
 * The fault-free digest shows later whether the model and the tokens have the same contents. */
static json_t *to_campaign_fields(json_t *scenario, const json_t *result, bool with_hashes) {
  static const char *const keys[] = {"model.type",       "model.layers", "model.hidden",
                                     "model.parameters", "data.tokens",  NULL};
  drop_local_keys(scenario);
  json_put(scenario, "data.dtype", json_null());
  json_put(scenario, "checkpoint", json_null());
  json_put(scenario, "campaign.jobs", json_null());
  json_put(scenario, "campaign.seeds", json_null());
  put_tables(scenario, result, with_hashes);
  identity_copy_keys(scenario, result, keys);
  json_object_set(scenario, "--ranks", json_at(result, "machine.ranks"));
  json_object_set(scenario, "--tolerance", json_at(result, "tolerance"));
  return scenario;
}

bool identity_check_campaign(const json_t *stored, const struct job *job,
                             const struct arguments *arguments, struct error *error) {
  json_t *stored_scenario = scenario_upgrade_echo(json_at(stored, "scenario"), error);
  if (!stored_scenario)
    return fail_within(error, "--out: the scenario of the campaign in %s: ", arguments->out);
  json_t *wanted = job_describe(job);
  json_put(wanted, "identity", identity_of_campaign(job));
  json_put(wanted, "tolerance", json_figure(job->backend->has_loss ? arguments->tolerance : NAN));

  bool with_hashes = json_at(stored, "identity.table_hashes"); /* version 0.1 stored none */
  struct identity_diff diff = identity_compare(
      to_campaign_fields(stored_scenario, stored, with_hashes),
      to_campaign_fields(scenario_echo(job->scenario), wanted, with_hashes), "would be");
  json_decref(wanted);
  return !diff.text[0] ||
         fail_input(error,
                    "--out: %s holds a campaign with another scenario: %s. Name another folder",
                    arguments->out, diff.text);
}
