#include "run/scenario/campaign_identity.h"

#include <math.h>

#include "base/json_diff.h"
#include "base/numbers.h"
#include "base/text.h"

json_t *campaign_identity(const struct job *job) {
  json_t *hashes = json_array();
  for (size_t i = 0; i < job->source_count; i++)
    json_array_append_new(hashes, json_hex(source_hash(&job->sources[i])));
  return json_pack("{so}", "table_hashes", hashes);
}

/* Files may have moved, and the fault-free digest shows whether their contents are the same. The
 * other keys here change nothing in a trial. */
static void drop_local_keys(json_t *scenario) {
  static const char *const keys[] = {"model",       "weights", "data.path", "data.dtype",
                                     "memory.edac", "isa",     "checkpoint"};
  for (size_t i = 0; i < COUNT_OF(keys); i++)
    json_put(scenario, keys[i], json_null());
  json_t *places = json_at(scenario, "memory.place");
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    if (text_starts_with(json_text_at(places, region_names[region]), "file:"))
      json_put(places, region_names[region], json_text("file"));
}

/* A table is known by its rates, and not by its path. */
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

/* What decides the trials, under the names that a user knows. It takes `scenario`. */
static json_t *deciding_fields(json_t *scenario, const json_t *result, bool with_hashes) {
  static const char *const keys[] = {"model.type", "model.layers", "model.hidden",
                                     "model.parameters", "data.tokens"};
  json_t *fields = scenario;
  drop_local_keys(fields);
  put_tables(fields, result, with_hashes);
  for (size_t i = 0; i < COUNT_OF(keys); i++)
    json_object_set(fields, keys[i], json_at(result, keys[i]));
  json_object_set(fields, "--ranks", json_at(result, "machine.ranks"));
  json_object_set(fields, "--tolerance", json_at(result, "tolerance"));
  return fields;
}

bool campaign_identity_check(const json_t *stored, const struct job *job,
                             const struct arguments *arguments, struct error *error) {
  json_t *stored_scenario = scenario_bring_up_to_date(json_at(stored, "scenario"), error);
  if (!stored_scenario)
    return fail_within(error, "--out: the scenario of the campaign in %s: ", arguments->out);
  json_t *wanted = job_describe(job);
  json_put(wanted, "identity", campaign_identity(job));
  json_put(wanted, "tolerance", json_figure(job->backend->has_loss ? arguments->tolerance : NAN));

  bool with_hashes = json_at(stored, "identity.table_hashes"); /* version 0.1 stored none */
  json_t *before = deciding_fields(stored_scenario, stored, with_hashes);
  json_t *now = deciding_fields(scenario_echo(job->scenario), wanted, with_hashes);
  char differences[760];
  bool differ = differences_describe(differences, sizeof differences, before, now);
  json_decref(before);
  json_decref(now);
  json_decref(wanted);
  return !differ ||
         fail_input(error,
                    "--out: %s holds a campaign with another scenario: %s. Name another folder",
                    arguments->out, differences);
}
