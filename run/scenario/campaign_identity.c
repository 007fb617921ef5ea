#include "run/scenario/campaign_identity.h"

#include <math.h>

#include "run/job/identity.h"
#include "run/job/job_describe.h"

json_t *campaign_identity(const struct job *job) {
  json_t *hashes = json_array();
  for (size_t i = 0; i < job->source_count; i++)
    json_array_append_new(hashes, json_hex(source_hash(&job->sources[i])));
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
static json_t *to_identity(json_t *scenario, const json_t *result, bool with_hashes) {
  static const char *const keys[] = {"model.type",       "model.layers", "model.hidden",
                                     "model.parameters", "data.tokens",  NULL};
  identity_drop_local_keys(scenario);
  json_put(scenario, "data.dtype", json_null());
  json_put(scenario, "checkpoint", json_null());
  put_tables(scenario, result, with_hashes);
  identity_copy_keys(scenario, result, keys);
  json_object_set(scenario, "--ranks", json_at(result, "machine.ranks"));
  json_object_set(scenario, "--tolerance", json_at(result, "tolerance"));
  return scenario;
}

bool campaign_identity_check(const json_t *stored, const struct job *job,
                             const struct arguments *arguments, struct error *error) {
  json_t *stored_scenario = scenario_upgrade_echo(json_at(stored, "scenario"), error);
  if (!stored_scenario)
    return fail_within(error, "--out: the scenario of the campaign in %s: ", arguments->out);
  json_t *wanted = job_describe(job);
  json_put(wanted, "identity", campaign_identity(job));
  json_put(wanted, "tolerance", json_figure(job->backend->has_loss ? arguments->tolerance : NAN));

  bool with_hashes = json_at(stored, "identity.table_hashes"); /* version 0.1 stored none */
  struct identity_diff diff =
      identity_compare(to_identity(stored_scenario, stored, with_hashes),
                       to_identity(scenario_echo(job->scenario), wanted, with_hashes), "would be");
  json_decref(wanted);
  return !diff.text[0] ||
         fail_input(error,
                    "--out: %s holds a campaign with another scenario: %s. Name another folder",
                    arguments->out, diff.text);
}
