#include "report/export/run_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/text.h"
#include "fault/checkpoint/checkpoint_store.h"
#include "fault/inject/journal.h"
#include "report/export/address_trace.h"
#include "report/export/folder_lock.h"
#include "report/export/liveness.h"
#include "report/export/log_lines.h"
#include "report/export/prometheus.h"
#include "report/export/result.h"
#include "report/export/trace.h"

static bool is_ours(const char *name) {
  static const char *const names[] = {
      RESULT_FILE,        STEPS_FILE, EVENTS_FILE,  FAULTS_FILE,  JOURNAL_FOLDER,
      TRIALS_FILE,        TRIALS_CSV, OUTCOMES_CSV, METRICS_FILE, SCENARIO_FILE,
      CHECKPOINTS_FOLDER, TRACE_FILE, NULL};
  return text_find(names, name) >= 0 ||
         (text_starts_with(name, ADDRESSES_PREFIX) &&
          (text_ends_with(name, ".dramsim3") || text_ends_with(name, ".ramulator2"))) ||
         (text_starts_with(name, "regions.") && text_ends_with(name, ".json"));
}

static bool refuse_used(const char *folder, const char *witness, struct error *error) {
  return fail_input(
      error, "--out: %s already holds a run (%s is there); name another folder%s", folder, witness,
      path_exists(path_join(folder, HISTORY_FILE).text) ? ", or add --resume to go on with it"
                                                        : "");
}

bool folder_check_can_make(const char *name, struct error *error) {
  struct path nearest = path_nearest_existing(name);
  if (!path_is_folder(nearest.text))
    return fail_input(error, "--out: %s is not a folder; name another",
                      nearest.text[0] ? nearest.text : name);
  return access(nearest.text, W_OK | X_OK) == 0 ||
         fail_input(error, "--out: cannot write in %s: %s; name another folder", nearest.text,
                    strerror(errno));
}

static bool is_lock(void *unused, const char *name, struct error *error) {
  (void)unused;
  (void)error;
  return text_starts_with(name, OWNER_LOCK_NAME) || strcmp(name, RANKS_LOCK_NAME) == 0;
}

/* The owner's lock is in the journal, which therefore exists before the run does. */
static bool shows_a_run(const char *folder, const char *name) {
  struct error ignored;
  if (strcmp(name, JOURNAL_FOLDER) == 0)
    return !folder_each_name(path_join(folder, name).text, is_lock, NULL, &ignored);
  return is_ours(name);
}

static bool refuse_if_used(void *folder, const char *name, struct error *error) {
  return !shows_a_run(folder, name) || refuse_used(folder, name, error);
}

bool folder_check_no_run(const char *name, struct error *error) {
  if (!folder_check_can_make(name[0] ? name : RUNS_FOLDER, error))
    return false;
  return !name[0] || folder_each_name(name, refuse_if_used, (char *)name, error);
}

bool folder_check_free(const char *name, struct error *error) {
  bool has_sweep = name[0] && (path_exists(path_join(name, SWEEP_FILE).text) ||
                               path_exists(path_join(name, SWEEP_LOCK_FILE).text));
  if (has_sweep)
    return fail_input(error, "--out: %s already holds a sweep; name another folder", name);
  return folder_check_no_run(name, error);
}

bool folder_make_new(struct path *folder, struct error *error) {
  char stamp[32];
  struct tm parts;
  time_t now = time(NULL);
  strftime(stamp, sizeof stamp, RUNS_FOLDER "/%Y%m%d-%H%M%S", localtime_r(&now, &parts));
  if (!folder_make(RUNS_FOLDER, error))
    return false;
  text_format(folder->text, sizeof folder->text, "%s", stamp);
  for (int twin = 2; mkdir(folder->text, 0777) != 0; twin++) {
    if (errno != EEXIST)
      return fail_system(error, "cannot make the folder %s: %s", folder->text, strerror(errno));
    text_format(folder->text, sizeof folder->text, "%s-%d", stamp, twin);
  }
  return true;
}

/* What a killed process was about to publish, the addresses in processes that are gone, and the
 * merged ledger, which the journals will give again. */
static bool remove_if_stale(void *folder, const char *name, struct error *error) {
  struct path target = file_draft_target(name);
  (void)error;
  if (is_ours(target.text) || strcmp(name, FAULTS_FILE) == 0 ||
      (is_ours(name) && text_starts_with(name, "regions.")))
    unlink(path_join(folder, name).text);
  return true;
}

bool folder_remove_stale(const char *folder, struct error *error) {
  return folder_each_name(folder, remove_if_stale, (char *)folder, error);
}

static bool remove_if_ours(void *folder, const char *name, struct error *error) {
  bool ours = is_ours(name) || is_ours(file_draft_target(name).text);
  return !ours || folder_remove_tree(path_join(folder, name).text, error);
}

bool folder_discard(const char *folder, struct error *error) {
  struct stat status;
  if (lstat(folder, &status) != 0 || !S_ISDIR(status.st_mode))
    return true;
  bool ok = folder_each_name(folder, remove_if_ours, (char *)folder, error);
  rmdir(folder);
  return ok;
}

bool folder_save_history(const char *folder, const struct run_history *history, bool hasty,
                         struct error *error) {
  json_t *object = run_history_to_json(history);
  bool ok =
      json_write_sealed(path_join(folder, HISTORY_FILE).text, object, HISTORY_FORMAT, hasty, error);
  json_decref(object);
  return ok;
}

/* A full disk has no room for a second result.json, so the last one is written over the first.
 * Without its indentation it is likely to fit in the same blocks. */
static bool overwrite_result(const char *folder, const json_t *result) {
  struct path file = path_join(folder, RESULT_FILE);
  struct error ignored;
  uint64_t bytes = json_dumpb(result, NULL, 0, JSON_STYLE | JSON_COMPACT) + 1;
  int fd = bytes <= file_size(file.text) ? open(file.text, O_WRONLY | O_CLOEXEC) : -1;
  if (fd < 0)
    return false;
  bool ok = json_write_line(fd, file.text, result, JSON_COMPACT, &ignored) &&
            ftruncate(fd, (off_t)bytes) == 0 && fdatasync(fd) == 0;
  close(fd);
  return ok;
}

/* Training waits for this, and a sync could wait for a checkpoint that is on its way to the disk.
 */
bool folder_publish(const char *folder, json_t *result, struct error *error) {
  bool hasty = result_is_running(result);
  liveness_stamp(result);
  return json_publish(path_join(folder, RESULT_FILE).text, result, hasty, error) &&
         (result_is_campaign(result) ||
          metrics_publish(path_join(folder, METRICS_FILE).text, result, path_absolute(folder).text,
                          hasty, error));
}

void folder_publish_failure(const char *folder, json_t *result, const struct error *reason) {
  struct error ignored;
  result_set_failure(result, reason);
  if (folder_publish(folder, result, &ignored))
    return;
  unlink(path_join(folder, METRICS_FILE).text); /* which would go on saying `running` */
  json_t *saved = NULL;
  if (overwrite_result(folder, result) || !folder_read_result(folder, &saved, &ignored))
    return;
  /* The result has outgrown the file, so only the status of the one that is there changes. */
  result_set_failure(saved, reason);
  overwrite_result(folder, saved);
  json_decref(saved);
}

bool folder_write_regions(const char *folder, int rank, const char *host,
                          const struct memory *memory, struct error *error) {
  char name[32];
  json_t *regions = json_array();
  for (const struct region *region = memory->regions; region < memory->regions + REGION_COUNT;
       region++)
    if (region->bytes > 0)
      json_array_append_new(regions, json_pack("{ss so so}", "name", region_names[region->id],
                                               "address", json_count((uintptr_t)region->data),
                                               "bytes", json_count(region->bytes)));
  json_t *map = json_pack("{si so ss so}", "pid", (int)getpid(), "host", json_text(host), "device",
                          memory->regions->gpu ? "cuda" : "cpu", "regions", regions);
  text_format(name, sizeof name, "regions.%d.json", rank);
  bool ok = json_publish(path_join(folder, name).text, map, true, error);
  json_decref(map);
  return ok;
}

bool folder_merge_faults(const char *folder, struct fault_counts *counts, struct error *error) {
  return journal_merge(path_join(folder, JOURNAL_FOLDER).text, path_join(folder, FAULTS_FILE).text,
                       counts, error);
}

static struct path result_file(const char *folder) {
  bool names_file = !path_is_folder(folder) && text_ends_with(folder, ".json");
  return names_file ? path_join("", folder) : path_join(folder, RESULT_FILE);
}

/* Version 0.1 gave 0 for a burn-in with a slow or unstable host. */
static void correct_exit_code(json_t *result) {
  if (result_exit_code(result) == CODE_OK && result_is_per_host(result) &&
      result_count_hosts(result).any_problem)
    json_put(result, "exit_code", json_integer(CODE_SUSPECT));
}

bool folder_read_result(const char *folder, json_t **result, struct error *error) {
  struct path file = result_file(folder);
  json_error_t problem;
  *result = NULL;
  if (!path_exists(file.text))
    return fail_input(error, "%s holds no run: there is no %s", folder, file.text);
  *result = json_load_file(file.text, 0, &problem);
  if (!*result)
    return fail_input(error, "%s:%d: %s", file.text, problem.line, problem.text);
  if (json_count_at(*result, "schema") == RESULT_SCHEMA && json_text_at(*result, "status")[0]) {
    correct_exit_code(*result);
    return true;
  }
  json_decref(*result);
  *result = NULL;
  return fail_input(error, "%s is not a result of schema %d, which is what this version reads",
                    file.text, RESULT_SCHEMA);
}

static bool enter_step(void *context, json_t *line, struct error *error) {
  struct run_history *history = context;
  struct step_record step = step_of_line(line);
  (void)error;
  if (step.step == history->state.steps + 1)
    run_history_add_step(history, &step);
  history->state.furthest_step = max_u64(history->state.furthest_step, step.step);
  history->state.launch = max_u64(history->state.launch, step.launch);
  return true;
}

/* The folder's own copy is the latest, but is not synced each time. Every checkpoint has one. */
static bool find_history(const char *folder, json_t **history, struct error *error) {
  struct path store = path_join(folder, CHECKPOINTS_FOLDER);
  struct error later;
  if (json_read_sealed(path_join(folder, HISTORY_FILE).text, HISTORY_FORMAT, history, error) ||
      error->code != CODE_CORRUPT)
    return *history != NULL;
  for (uint64_t step = NO_CHECKPOINT;
       !*history && (step = checkpoint_store_newest_before(store.text, step)) != NO_CHECKPOINT;) {
    json_t *manifest = NULL;
    if (!checkpoint_store_read_manifest(store.text, step, &manifest, &later) &&
        later.code != CODE_CORRUPT) {
      *error = later;
      return false;
    }
    *history = json_incref(json_at(manifest, "sections.books"));
    json_decref(manifest);
  }
  if (*history || (!path_exists(path_join(folder, RESULT_FILE).text) &&
                   !path_exists(path_join(folder, STEPS_FILE).text) &&
                   checkpoint_store_newest_before(store.text, NO_CHECKPOINT) == NO_CHECKPOINT))
    return true;
  error->code = CODE_BAD_INPUT;
  return fail_within(error, "no checkpoint in %s can be read, and ", folder);
}

bool folder_read_history(const char *folder, struct run_history *history, struct error *error) {
  json_t *saved = NULL;
  bool ok = find_history(folder, &saved, error) &&
            (!saved || (run_history_from_json(history, saved, error) &&
                        json_log_read(path_join(folder, STEPS_FILE).text, history->steps_bytes,
                                      enter_step, history, error)));
  json_decref(saved);
  return ok;
}

/* The last result to be published may be some seconds behind the books and the log. */
static void bring_up_to_date(const char *folder, json_t *result) {
  struct run_history *history = malloc(sizeof *history);
  struct error ignored;
  if (!history)
    return;
  run_history_init(history);
  if (folder_read_history(folder, history, &ignored) && history->identity)
    result_set_history(result, history);
  run_history_free(history);
  free(history);
}

bool folder_read_status(const char *folder, json_t **result, struct error *error) {
  if (!folder_read_result(folder, result, error))
    return false;
  struct path file = result_file(folder);
  bool was_killed = liveness_check(result, file.text);
  if (was_killed && json_at(*result, "steps_completed"))
    bring_up_to_date(path_parent(file.text).text, *result);
  return true;
}

json_t *folder_abandon(const char *folder, const struct error *reason) {
  struct error ignored;
  struct fault_counts counts;
  json_t *result = NULL;
  if (!folder_read_result(folder, &result, &ignored))
    return NULL;
  /* The reason is saved first, since we may be killed during a long merge. */
  if (result_is_running(result)) {
    if (!result_is_campaign(result))
      bring_up_to_date(folder, result);
    folder_publish_failure(folder, result, reason);
  }
  if (!result_is_campaign(result) && !path_exists(path_join(folder, FAULTS_FILE).text) &&
      folder_merge_faults(folder, &counts, &ignored)) {
    result_set_faults(result, &counts);
    folder_publish(folder, result, &ignored);
    trace_merge(folder, result, &ignored);
  }
  return result;
}

bool folder_holds_campaign(const char *folder) {
  struct error ignored;
  json_t *result = NULL;
  bool holds =
      folder[0] && folder_read_result(folder, &result, &ignored) && result_is_campaign(result);
  json_decref(result);
  return holds;
}
