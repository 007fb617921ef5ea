#include "tools/sweep/sweep_identity.h"

#include "base/json_diff.h"

#include "report/export/run_folder.h"
#include "run/job/identity.h"

#define ANOTHER_SWEEP "--out: %s holds another sweep: %s. Name another folder"

static json_t *join_with_commas(const json_t *values) {
  json_t *text = json_string("");
  for (size_t i = 0; i < json_array_size(values); i++) {
    const char *value = json_string_value(json_array_get(values, i));
    json_t *longer =
        json_sprintf("%s%s%s", json_string_value(text), i ? "," : "", value ? value : "");
    json_decref(text);
    text = longer;
  }
  return text;
}

/* The command line as it was typed, and the scenario file's contents. */
static json_t *command_fields(const json_t *identity, json_t *scenario) {
  json_t *fields = json_object();
  const char *key = NULL;
  json_t *values = NULL;
  json_object_foreach(json_at(identity, "keys"), key, values) {
    json_object_set_new(fields, strcmp(key, "ranks") == 0 ? "--ranks" : key,
                        join_with_commas(values));
  }
  json_object_set(fields, "--mpi-args", json_at(identity, "mpi_args"));
  json_object_set(fields, "scenario", scenario);
  return fields;
}

/* Refuses the folder if the descriptions differ. It takes the references to both. */
static bool check_same(const char *folder, json_t *stored, json_t *present, struct error *error) {
  struct identity_diff diff = identity_compare(stored, present, "would be");
  return !diff.text[0] || fail_input(error, ANOTHER_SWEEP, folder, diff.text);
}

static bool check_command(const char *folder, const json_t *identity, struct sweep_plan *plan,
                          struct error *error) {
  json_t *stored_scenario = scenario_upgrade_echo(json_at(identity, "scenario"), error);
  json_t *scenario = json_at(plan->identity, "scenario");
  if (!stored_scenario)
    return fail_within(error, "--out: the scenario of the sweep in %s: ", folder);
  /* Version 0.1 stored an unset checkpoint.every as off, and ran without checkpoints. New runs of
   * such a sweep must do the same. */
  plan->checkpoints_off = json_is_null(json_at(scenario, "checkpoint.every")) &&
                          strcmp(json_text_at(stored_scenario, "checkpoint.every"), "off") == 0;
  if (plan->checkpoints_off)
    json_put(stored_scenario, "checkpoint.every", json_null());
  json_t *before = command_fields(identity, stored_scenario);
  json_decref(stored_scenario);
  return check_same(folder, before, command_fields(plan->identity, scenario), error);
}

/* The same command can name other files if it is given in another working directory. The scenario
 * that a row's first run saved shows which files it named then. */
static bool check_row(const char *folder, const json_t *stored_row, const struct sweep_plan *plan,
                      size_t row, struct error *error) {
  const char *run = json_text_at(json_array_get(json_at(stored_row, "runs"), 0), "folder");
  struct path file = path_join(path_join(folder, run).text, SCENARIO_FILE);
  struct error ignored;
  json_t *before = run[0] ? scenario_read_saved(file.text) : NULL;
  json_t *now = before ? sweep_plan_resolve_row(plan, row, &ignored) : NULL;
  if (now)
    return check_same(folder, before, now, error);
  json_decref(before);
  return true;
}

bool sweep_identity_check(const char *folder, const json_t *stored, struct sweep_plan *plan,
                          struct error *error) {
  const json_t *identity = json_at(stored, "identity");
  const json_t *rows = json_at(stored, "rows");
  if (!check_command(folder, identity, plan, error))
    return false;
  if (!differences_none(json_at(identity, "keys"), json_at(plan->identity, "keys")))
    return fail_input(error, ANOTHER_SWEEP, folder, "its keys were in another order");
  if (json_array_size(rows) != plan->rows)
    return fail_input(error, "--out: %s has lost or gained rows; name another folder",
                      path_join(folder, SWEEP_FILE).text);
  for (size_t row = 0; row < plan->rows; row++)
    if (!check_row(folder, json_array_get(rows, row), plan, row, error))
      return false;
  return true;
}
