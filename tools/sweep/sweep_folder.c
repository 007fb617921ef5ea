#include "tools/sweep/sweep_folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/text.h"
#include "report/export/liveness.h"
#include "report/export/run_folder.h"
#include "report/export/sweep_csv.h"
#include "report/export/sweep_rows.h"
#include "tools/sweep/sweep_identity.h"

enum { NAME_BYTES = 80 };

static const char *const table_names[] = {SWEEP_FILE, SWEEP_CSV, RUNS_CSV, NULL};

/* Unlike path_exists(), this counts a dangling symbolic link. */
static bool has_entry(const char *folder, const char *name) {
  struct stat status;
  return lstat(path_join(folder, name).text, &status) == 0;
}

static json_t *row_at(const json_t *sweep, size_t row) {
  return json_array_get(json_at(sweep, "rows"), row);
}

/* Refuses a folder that holds anything but this sweep. `*saved` gets its sweep.json, or NULL. */
static bool check_contents(const char *name, struct sweep_plan *plan, json_t **saved,
                           struct error *error) {
  json_decref(*saved);
  *saved = NULL;
  if (name[0] && has_entry(name, SWEEP_FILE))
    return (sweep_read(name, saved, error) || fail_within(error, "--out: ")) &&
           sweep_identity_check(name, *saved, plan, error) && folder_check_can_make(name, error);
  for (const char *const *table = table_names; name[0] && *table; table++)
    if (has_entry(name, *table))
      return fail_input(error, "--out: %s has a %s that is not this sweep's; name another folder",
                        name, *table);
  if (name[0] && has_entry(name, JOURNAL_FOLDER))
    return fail_input(error, "--out: %s already holds a run; name another folder", name);
  return folder_check_no_run(name, error);
}

static bool remove_if_draft(void *folder, const char *name, struct error *error) {
  struct path target = file_draft_target(name);
  const char *rest = name + strlen(target.text);
  (void)error;
  if (text_find(table_names, target.text) >= 0 &&
      strcmp(rest + strspn(rest, ".0123456789"), "part") == 0)
    unlink(path_join(folder, name).text);
  return true;
}

/* Copies the runs of a saved sweep. Without --repeat the saved count applies, and a smaller count
 * never removes a run. */
static bool copy_saved_runs(json_t *sweep, const json_t *saved, const struct sweep_plan *plan,
                            struct error *error) {
  uint64_t asked = plan->arguments->repeat;
  uint64_t repeat = max_u64(1, asked ? asked : json_count_at(saved, "repeat"));
  for (size_t row = 0; saved && row < plan->rows; row++) {
    json_t *runs = json_at(row_at(saved, row), "runs");
    repeat = max_u64(repeat, json_array_size(runs));
    json_object_set(row_at(sweep, row), "runs", runs);
    sweep_row_sum_up(row_at(sweep, row));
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
            folder_each_name(name, remove_if_draft, name, error);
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
static void name_next_run(char name[NAME_BYTES], const json_t *sweep, size_t row) {
  int digits = snprintf(NULL, 0, "%zu", json_array_size(json_at(sweep, "rows")));
  text_format(name, NAME_BYTES, "row%0*zu-run%zu", digits, row + 1,
              json_array_size(json_at(row_at(sweep, row), "runs")) + 1);
}

bool sweep_folder_begin_run(struct sweep_folder *folder, size_t row, struct path *run_folder,
                            struct error *error) {
  char name[NAME_BYTES];
  name_next_run(name, folder->sweep, row);
  size_t stem = strlen(name);
  for (int suffix = 2; has_entry(folder->path.text, name); suffix++)
    text_format(name + stem, sizeof name - stem, "-%d", suffix);
  *run_folder = path_join(folder->path.text, name);
  json_put(folder->sweep, "in_hand",
           json_pack("{so ss}", "row", json_count(row + 1), "folder", name));
  return sweep_folder_publish(folder, error);
}

void sweep_folder_enter_run(struct sweep_folder *folder, const json_t *result) {
  json_t *row = row_at(folder->sweep, json_count_at(folder->sweep, "in_hand.row") - 1);
  const char *name = json_text_at(folder->sweep, "in_hand.folder");
  json_array_append_new(json_at(row, "runs"),
                        sweep_run_of(result, json_at(result, "schema") ? name : NULL));
  sweep_row_sum_up(row);
  json_put(folder->sweep, "in_hand", json_null());
}

/* Whether the current run's folder has a name that this sweep could have given it. A damaged
 * sweep.json must not make us remove any other folder. */
static bool is_our_run_folder(const json_t *sweep) {
  char stem[NAME_BYTES];
  const char *name = json_text_at(sweep, "in_hand.folder");
  size_t row = json_count_at(sweep, "in_hand.row") - 1;
  name_next_run(stem, sweep, row);
  if (!row_at(sweep, row) || !text_starts_with(name, stem))
    return false;
  const char *suffix = name + strlen(stem);
  return !suffix[0] || (suffix[0] == '-' && !suffix[1 + strspn(suffix + 1, "0123456789")]);
}

/* An interrupted run also has the status `corrupt` if it used wrong data, so its steps are checked.
 */
static bool had_finished(const json_t *result) {
  const char *status = json_text_at(result, "status");
  return strcmp(status, "completed") == 0 || strcmp(status, "unrecoverable") == 0 ||
         (strcmp(status, "corrupt") == 0 &&
          json_equal(json_at(result, "steps_completed"), json_at(result, "scenario.steps")));
}

bool sweep_folder_settle_run(struct sweep_folder *folder, struct error *error) {
  struct path run = path_join(folder->path.text, json_text_at(folder->sweep, "in_hand.folder"));
  struct error ignored = {CODE_OK, ""};
  json_t *result = NULL;
  bool ok = true;
  if (is_our_run_folder(folder->sweep) && path_is_folder(run.text)) {
    if (!folder_lock_await_ranks(run.text))
      return fail_input(error, "--out: the run in %s is still going; wait for it, or stop it",
                        run.text);
    bool finished = folder_read_result(run.text, &result, &ignored) && had_finished(result);
    json_decref(result);
    result =
        finished ? folder_abandon(run.text, &ignored) : NULL; /* adds the outcomes of its faults */
    if (result)
      sweep_folder_enter_run(folder, result);
    else
      ok = folder_discard(run.text, error);
  }
  if (ok)
    json_put(folder->sweep, "in_hand", json_null());
  json_decref(result);
  return ok;
}
