#include "tools/sweep/sweep_folder.h"

#include <fnmatch.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/json_diff.h"
#include "base/numbers.h"
#include "report/export/result_common.h"
#include "report/export/sweep_result.h"
#include "report/folder/liveness.h"
#include "report/folder/run_folder.h"
#include "report/text/phrase.h"
#include "run/job/identity.h"

#define ANOTHER_SWEEP "--out: %s holds another sweep: %s. Name another folder"
#define TABLE_DRAFTS "@(" SWEEP_FILE "|" SWEEP_CSV "|" RUNS_CSV ")" TEMPORARY_SUFFIX

/* Unlike path_exists(), this counts a dangling symbolic link. */
static bool has_entry(const char *folder, const char *name) {
  struct stat status;
  return lstat(path_join(folder, name).text, &status) == 0;
}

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

/* Refuses a plan that differs from the sweep `stored` in the folder. Fields are compared one by
 * one, so that a later version with more keys can continue the sweep. */
static bool check_same_sweep(const char *folder, const json_t *stored, struct sweep_plan *plan,
                             struct error *error) {
  const json_t *identity = json_at(stored, "identity");
  if (!check_command(folder, identity, plan, error))
    return false;
  if (!json_diff_equal(json_at(identity, "keys"), json_at(plan->identity, "keys")))
    return fail_input(error, ANOTHER_SWEEP, folder, "its keys were in another order");
  if (json_array_size(json_at(stored, "rows")) != plan->rows)
    return fail_input(error, "--out: %s has lost or gained rows; name another folder",
                      path_join(folder, SWEEP_FILE).text);
  for (size_t row = 0; row < plan->rows; row++)
    if (!check_row(folder, sweep_row(stored, row), plan, row, error))
      return false;
  return true;
}

/* Refuses a folder that holds anything but this sweep. `*saved` gets its sweep.json, or NULL. */
static bool check_contents(const char *name, struct sweep_plan *plan, json_t **saved,
                           struct error *error) {
  static const char *const tables[] = {SWEEP_CSV, RUNS_CSV, NULL};
  json_decref(*saved);
  *saved = NULL;
  if (name[0] && has_entry(name, SWEEP_FILE))
    return (sweep_read(name, saved, error) || fail_within(error, "--out: ")) &&
           check_same_sweep(name, *saved, plan, error) &&
           output_folder_check_writable(name, "--out: ", error);
  for (const char *const *table = tables; name[0] && *table; table++)
    if (has_entry(name, *table))
      return fail_input(error, "--out: %s has a %s that is not this sweep's; name another folder",
                        name, *table);
  if (name[0] && has_entry(name, JOURNAL_FOLDER))
    return fail_input(error, "--out: %s already holds a run; name another folder", name);
  return output_folder_check_no_run(name, error);
}

/* Copies the runs of a saved sweep. Without --repeat the saved count applies, and a smaller count
 * never removes a run. */
static bool copy_saved_runs(json_t *sweep, const json_t *saved, const struct sweep_plan *plan,
                            struct error *error) {
  uint64_t asked = plan->arguments->repeat;
  uint64_t repeat = max_u64(1, asked ? asked : json_count_at(saved, "repeat"));
  for (size_t row = 0; saved && row < plan->rows; row++) {
    json_t *runs = sweep_runs(saved, row);
    repeat = max_u64(repeat, json_array_size(runs));
    json_object_set(sweep_row(sweep, row), "runs", runs);
    sweep_summarise_row(sweep_row(sweep, row));
  }
  json_put(sweep, "repeat", json_count(repeat));
  json_object_set(sweep, "in_hand", json_at(saved, "in_hand"));
  json_put(sweep, "started_at", liveness_first_start(saved, clock_unix_s()));
  json_object_set(sweep, "identity", json_at(saved, "identity"));
  return sweep_plan_check_size(plan, repeat, error);
}

/* The folder is inspected before locking, so that a refusal writes nothing, and again under the
 * lock. */
bool sweep_folder_open(struct sweep_folder *folder, struct sweep_plan *plan, struct error *error) {
  *folder = (struct sweep_folder){.path = path_join("", plan->arguments->out),
                                  .sweep = sweep_plan_describe(plan)};
  char *name = folder->path.text;
  json_t *saved = NULL;
  bool ok = (name[0] || !plan->arguments->out[0] || fail_input(error, "--out: is too long")) &&
            check_contents(name, plan, &saved, error) &&
            folder_lock_take(&folder->lock, &folder->path, SWEEP_LOCK_FILE, error) &&
            check_contents(name, plan, &saved, error) &&
            copy_saved_runs(folder->sweep, saved, plan, error) &&
            folder_remove_matching(name, TABLE_DRAFTS, error);
  folder->opened = ok;
  json_decref(saved);
  return ok;
}

void sweep_folder_close(struct sweep_folder *folder) {
  folder_lock_release(&folder->lock, folder->opened);
  json_decref(folder->sweep);
  *folder = (struct sweep_folder){0};
}

bool sweep_folder_publish(const struct sweep_folder *folder, struct error *error) {
  liveness_stamp(folder->sweep);
  return json_publish(path_join(folder->path.text, SWEEP_FILE).text, folder->sweep, false, error) &&
         sweep_csv_publish(folder->path.text, folder->sweep, error);
}

/* Row numbers are padded with zeros, so that a directory listing is in row order. */
static struct phrase next_run_name(const json_t *sweep, size_t row) {
  int digits = snprintf(NULL, 0, "%zu", json_array_size(json_at(sweep, "rows")));
  return phrase_format("row%0*zu-run%zu", digits, row + 1,
                       json_array_size(sweep_runs(sweep, row)) + 1);
}

bool sweep_folder_begin_run(struct sweep_folder *folder, size_t row, struct path *run_folder,
                            struct error *error) {
  struct phrase name = next_run_name(folder->sweep, row);
  for (int suffix = 2; has_entry(folder->path.text, name.text); suffix++)
    name = phrase_format("%s-%d", next_run_name(folder->sweep, row).text, suffix);
  *run_folder = path_join(folder->path.text, name.text);
  json_put(folder->sweep, "in_hand",
           json_pack("{so ss}", "row", json_count(row + 1), "folder", name.text));
  return sweep_folder_publish(folder, error);
}

void sweep_folder_record_run(struct sweep_folder *folder, const json_t *result) {
  json_t *row = sweep_row(folder->sweep, json_count_at(folder->sweep, "in_hand.row") - 1);
  const char *name = json_text_at(folder->sweep, "in_hand.folder");
  json_array_append_new(json_at(row, "runs"),
                        sweep_run_of(result, json_at(result, "schema") ? name : NULL));
  sweep_summarise_row(row);
  json_put(folder->sweep, "in_hand", json_null());
}

/* Whether the current run's folder has a name that this sweep could have given it. A damaged
 * sweep.json must not make us remove any other folder. */
static bool is_our_run_folder(const json_t *sweep) {
  size_t row = json_count_at(sweep, "in_hand.row") - 1;
  struct phrase pattern = phrase_format("%s?(-+([0-9]))", next_run_name(sweep, row).text);
  return sweep_row(sweep, row) &&
         fnmatch(pattern.text, json_text_at(sweep, "in_hand.folder"), FNM_EXTMATCH) == 0;
}

/* An interrupted run is `corrupt` too if it used wrong data, so its steps are checked. */
static bool had_finished(const char *run_folder) {
  json_t *result = NULL;
  run_folder_read_result(run_folder, &result, &(struct error){0});
  enum result_status status = result_status(result);
  bool all_steps =
      json_equal(json_at(result, "steps_completed"), json_at(result, "scenario.steps"));
  json_decref(result);
  return status == RESULT_COMPLETED || status == RESULT_UNRECOVERABLE ||
         (status == RESULT_CORRUPT && all_steps);
}

bool sweep_folder_recover_run(struct sweep_folder *folder, struct error *error) {
  struct path run = path_join(folder->path.text, json_text_at(folder->sweep, "in_hand.folder"));
  if (is_our_run_folder(folder->sweep) && path_is_folder(run.text)) {
    if (!folder_lock_await_ranks(run.text))
      return fail_input(error, "--out: the run in %s is still going; wait for it, or stop it",
                        run.text);
    /* run_folder_abandon() adds the outcomes of the run's faults. */
    json_t *result =
        had_finished(run.text) ? run_folder_abandon(run.text, &(struct error){0}) : NULL;
    if (result)
      sweep_folder_record_run(folder, result);
    else if (!output_folder_discard(run.text, error))
      return false;
    json_decref(result);
  }
  json_put(folder->sweep, "in_hand", json_null());
  return true;
}
