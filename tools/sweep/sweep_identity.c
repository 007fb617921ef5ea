#include "tools/sweep/sweep_identity.h"

#include "base/json_diff.h"
#include "base/text.h"
#include "report/export/run_folder.h"
#include "run/scenario/scenario.h"

enum { DIFFERENCES_BYTES = 760 };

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

static bool refuse(const char *folder, const char *differences, struct error *error) {
  return fail_input(error, "--out: %s holds another sweep: %s. Name another folder", folder,
                    differences);
}

static bool check_command(const char *folder, const json_t *identity, struct sweep_plan *plan,
                          struct error *error) {
  json_t *stored_scenario = scenario_bring_up_to_date(json_at(identity, "scenario"), error);
  json_t *scenario = json_at(plan->identity, "scenario");
  if (!stored_scenario)
    return fail_within(error, "--out: the scenario of the sweep in %s: ", folder);
  /* Version 0.1 stored an unset checkpoint.every as off, and ran it so. New runs must be alike. */
  plan->checkpoints_off = json_is_null(json_at(scenario, "checkpoint.every")) &&
                          strcmp(json_text_at(stored_scenario, "checkpoint.every"), "off") == 0;
  if (plan->checkpoints_off)
    json_put(stored_scenario, "checkpoint.every", json_null());
  json_t *before = command_fields(identity, stored_scenario);
  json_t *now = command_fields(plan->identity, scenario);
  char differences[DIFFERENCES_BYTES];
  bool differ = differences_describe(differences, sizeof differences, before, now);
  json_decref(before);
  json_decref(now);
  json_decref(stored_scenario);
  return !differ || refuse(folder, differences, error);
}

/* The same words can mean other files, if the command is given in another working directory. The
 * scenario that a row's first run saved shows what they meant then. */
static bool check_row(const char *folder, const json_t *stored_row, const struct sweep_plan *plan,
                      size_t row, struct error *error) {
  const char *run = json_text_at(json_array_get(json_at(stored_row, "runs"), 0), "folder");
  struct path file = path_join(path_join(folder, run).text, SCENARIO_FILE);
  json_t *before = run[0] ? scenario_read_saved(file.text) : NULL;
  if (!before)
    return true;
  struct error ignored;
  json_t *now = sweep_plan_resolve_row(plan, row, &ignored);
  char differences[DIFFERENCES_BYTES];
  bool differ = now && differences_describe(differences, sizeof differences, before, now);
  json_decref(now);
  json_decref(before);
  return !differ || refuse(folder, differences, error);
}

bool sweep_identity_check(const char *folder, const json_t *stored, struct sweep_plan *plan,
                          struct error *error) {
  const json_t *identity = json_at(stored, "identity");
  const json_t *rows = json_at(stored, "rows");
  if (!check_command(folder, identity, plan, error))
    return false;
  if (!differences_none(json_at(identity, "keys"), json_at(plan->identity, "keys")))
    return refuse(folder, "its keys were in another order", error);
  if (json_array_size(rows) != plan->rows)
    return fail_input(error, "--out: %s has lost or gained rows; name another folder",
                      path_join(folder, SWEEP_FILE).text);
  for (size_t row = 0; row < plan->rows; row++)
    if (!check_row(folder, json_array_get(rows, row), plan, row, error))
      return false;
  return true;
}
