#include "fault/inject/journal.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/heap.h"
#include "base/text.h"

#define RESTORES_FILE "restores.jsonl"

/* Journals are merged in the natural order of their names: by launch, and then the journals of
 * permanent faults. */
struct path journal_path(const char *folder, uint64_t launch, int rank) {
  char name[64];
  text_format(name, sizeof name, "faults.%" PRIu64 ".%d.jsonl", launch, rank);
  return path_join(folder, name);
}

struct path journal_permanent_path(const char *folder, int rank) {
  char name[48];
  text_format(name, sizeof name, "faults.lasting.%d.jsonl", rank);
  return path_join(folder, name);
}

bool journal_add_restore(const char *folder, struct restore restore, struct error *error) {
  struct json_log log;
  if (!json_log_open(&log, path_join(folder, RESTORES_FILE).text, error))
    return false;
  json_log_append(&log, json_pack("{so so sb so}", "epoch", json_count(restore.epoch), "step",
                                  json_count(restore.step), "new_trial", restore.new_trial,
                                  "t_detected_s", json_figure(restore.detected_s)));
  json_log_close(&log);
  *error = log.error;
  return error->code == CODE_OK;
}

/* The restores, in order of epoch. Each `step` is lowered to that of any later restore that went
 * further back, so it is the last step that survived of the epoch before. */
struct restores {
  struct restore *list;
  size_t count;
  uint64_t trial_epoch;
};

static bool add_restore(void *context, json_t *line, struct error *error) {
  (void)error;
  struct restores *restores = context;
  struct restore restore = {.epoch = json_count_at(line, "epoch"),
                            .step = json_count_at(line, "step"),
                            .new_trial = json_is_true(json_at(line, "new_trial")),
                            .detected_s = json_figure_at(line, "t_detected_s")};
  for (size_t i = restores->count; i-- > 0 && restores->list[i].step > restore.step;)
    restores->list[i].step = restore.step;
  if (restore.new_trial)
    restores->trial_epoch = restore.epoch;
  ARRAY_APPEND(restores->list, restores->count, restore);
  return true;
}

static bool read_restores(struct restores *restores, const char *folder, struct error *error) {
  *restores = (struct restores){0};
  return json_log_read(path_join(folder, RESTORES_FILE).text, 0, add_restore, restores, error);
}

/* Returns the restore that ended a line's epoch, or NULL. */
static const struct restore *restore_after(const struct restores *restores, const json_t *line) {
  uint64_t epoch = json_count_at(line, "journal.epoch");
  size_t low = 0;
  for (size_t high = restores->count; low < high;) {
    size_t middle = (low + high) / 2;
    if (restores->list[middle].epoch <= epoch)
      low = middle + 1;
    else
      high = middle;
  }
  return low < restores->count ? &restores->list[low] : NULL;
}

static uint64_t used_step_if_kept(const struct restores *restores, const json_t *line) {
  const struct restore *next = restore_after(restores, line);
  uint64_t step = json_count_at(line, "journal.used_step");
  return next && step > next->step ? 0 : step;
}

static bool is_open(const json_t *line) {
  return json_is_true(json_at(line, "journal.open"));
}

/* A pass over the lines of a folder's journals. It skips the launches before `launch`, and in that
 * launch each rank's lines before its mark. */
struct pass {
  const char *folder;
  uint64_t launch;
  const struct journal_mark *marks;
  size_t mark_count;
  json_visitor *visit;
  void *context;
};

static bool read_journal(void *context, const char *name, struct error *error) {
  const struct pass *pass = context;
  if (!text_starts_with(name, "faults.") || !text_ends_with(name, ".jsonl"))
    return true;
  char *end = NULL;
  uint64_t launch = strtoull(name + strlen("faults."), &end, 10); /* 0 for permanent faults */
  uint64_t rank = strtoull(end + 1, NULL, 10);
  bool marked = launch > 0 && launch == pass->launch && rank < pass->mark_count;
  return (launch > 0 && launch < pass->launch) ||
         json_log_read(path_join(pass->folder, name).text, marked ? pass->marks[rank].bytes : 0,
                       pass->visit, pass->context, error);
}

static bool add_if_injected(void *injected, json_t *line, struct error *error) {
  (void)error;
  if (!json_is_number(json_at(line, "t_struck_s")) && is_open(line))
    return true;
  if (json_count_at(line, "step") > json_count_at(injected, "last_step"))
    json_object_set(injected, "last_step", json_at(line, "step"));
  json_object_set(json_at(injected, "ids"), json_text_at(line, "id"), json_true());
  return true;
}

bool journal_read_injected(const char *folder, uint64_t launch, const struct journal_mark *marks,
                           size_t mark_count, json_t **injected, struct error *error) {
  struct restores restores;
  bool ok = read_restores(&restores, folder, error);
  uint64_t last_epoch = restores.count ? restores.list[restores.count - 1].epoch : 0;
  free(restores.list);
  *injected = json_pack("{s{} si so}", "ids", "last_step", 0, "last_epoch", json_count(last_epoch));
  struct pass pass = {folder, launch, marks, mark_count, add_if_injected, *injected};
  return ok && folder_each_name(folder, read_journal, &pass, error);
}

static bool keep_last(void *lines, json_t *line, struct error *error) {
  (void)error;
  json_object_set(lines, json_text_at(line, "id"), line);
  return true;
}

static bool read_record(const json_t *line, struct fault_record *record) {
  bool valid = !fault_from_json(line, &record->fault);
  const json_t *index = json_at(line, "index");
  record->fault.chip = (int)json_count_at(line, "chip");
  record->fault.index = json_is_integer(index) ? json_integer_value(index) : -1;
  text_format(record->fault.tensor, sizeof record->fault.tensor, "%s",
              json_text_at(line, "tensor"));
  record->history =
      (struct fault_history){.struck_s = json_figure_at(line, "t_struck_s"),
                             .detected_s = json_figure_at(line, "t_detected_s"),
                             .corrected = json_count_at(line, "words_corrected"),
                             .detected = json_count_at(line, "words_detected"),
                             .silent = json_count_at(line, "words_silent"),
                             .readers = json_count_at(line, "borrowers_reached"),
                             .collided = json_is_true(json_at(line, "collided")),
                             .value_before = (float)json_figure_at(line, "value_before"),
                             .value_after = (float)json_figure_at(line, "value_after")};
  bool forward = strcmp(json_text_at(line, "pass"), "forward") == 0;
  record->history.pass = forward ? PASS_FORWARD : PASS_BACKWARD;
  text_format(record->history.detector, sizeof record->history.detector, "%s",
              json_text_at(line, "detector"));
  record->outcome = text_find(outcome_names, json_text_at(line, "outcome"));
  return valid;
}

bool journal_each_permanent(const char *folder, int rank, record_visitor *visit, void *context,
                            struct error *error) {
  struct path file = journal_permanent_path(folder, rank);
  struct restores restores = {0};
  json_t *lines = json_object();
  bool ok = json_log_read(file.text, 0, keep_last, lines, error) &&
            (json_object_size(lines) == 0 || read_restores(&restores, folder, error));
  const char *id = NULL;
  json_t *line = NULL;
  json_object_foreach(lines, id, line) {
    struct fault_record record = {.used_step = used_step_if_kept(&restores, line)};
    if (!ok || json_count_at(line, "journal.epoch") < restores.trial_epoch)
      continue;
    if (read_record(line, &record))
      visit(context, &record);
    else
      ok = fail_system(error, "%s is damaged at fault %s", file.text, id);
  }
  json_decref(lines);
  free(restores.list);
  return ok;
}

struct merge {
  json_visitor *visit;
  void *context;
  struct restores restores;
  json_t *open; /* by id, the last line of each fault that is open so far */
};

/* Gives a fault's last line its final outcome and class, and passes it to the visitor. */
static bool emit(struct merge *merge, json_t *line, struct error *error) {
  const struct restore *next = restore_after(&merge->restores, line);
  bool trial_went_on = next && !next->new_trial;
  int outcome = text_find(outcome_names, json_text_at(line, "outcome"));
  bool fatal = outcome == OUTCOME_FATAL;
  if (next && fatal && is_open(line) && json_is_null(json_at(line, "t_detected_s")))
    json_put(line, "t_detected_s", json_figure(next->detected_s));

  /* A restore decides the faults that were open at the time: it overwrote their wrong words, and
   * recovered from those that were fatal. But any wrong data that it kept is still in use. */
  bool restored = trial_went_on && is_open(line);
  if (used_step_if_kept(&merge->restores, line))
    outcome = OUTCOME_SILENT;
  else if (restored && fatal)
    outcome = OUTCOME_RECOVERED;
  else if (restored && outcome == OUTCOME_LATENT && !json_is_true(json_at(line, "permanent")))
    outcome = OUTCOME_OVERWRITTEN;
  enum fault_class fault_class = fault_class_of(outcome, fatal && !trial_went_on);
  json_put(line, "outcome", json_text(outcome < 0 ? NULL : outcome_names[outcome]));
  json_put(line, "class", json_text(fault_class_names[fault_class]));
  json_object_del(line, "journal");
  return merge->visit(merge->context, line, error);
}

static bool merge_line(void *context, json_t *line, struct error *error) {
  struct merge *merge = context;
  if (is_open(line))
    return keep_last(merge->open, line, error);
  json_object_del(merge->open, json_text_at(line, "id"));
  return emit(merge, line, error);
}

bool journal_each_fault(const char *folder, json_visitor *visit, void *context,
                        struct error *error) {
  struct merge merge = {.visit = visit, .context = context, .open = json_object()};
  struct pass pass = {.folder = folder, .visit = merge_line, .context = &merge};
  bool ok = read_restores(&merge.restores, folder, error) &&
            folder_each_name(folder, read_journal, &pass, error);
  const char *id = NULL;
  json_t *line = NULL;
  json_object_foreach(merge.open, id, line) {
    ok = ok && emit(&merge, line, error);
  }
  json_decref(merge.open);
  free(merge.restores.list);
  return ok;
}

struct ledger_file {
  const char *folder;
  struct fault_counts *counts;
  struct atomic_file out_file;
};

static bool write_fault(void *context, json_t *line, struct error *error) {
  struct ledger_file *file = context;
  int outcome = text_find(outcome_names, json_text_at(line, "outcome"));
  if (outcome < 0)
    return fail_system(error, "a journal in %s has a fault with no outcome", file->folder);
  file->counts->planned++;
  file->counts->collisions += json_is_true(json_at(line, "collided"));
  file->counts->outcomes[outcome]++;
  int fault_class = text_find(fault_class_names, json_text_at(line, "class"));
  if (outcome == OUTCOME_SILENT && fault_class == CLASS_DUE)
    file->counts->silent_due++;
  return json_write_line(file->out_file.fd, file->out_file.name.text, line, 0, error);
}

bool journal_merge(const char *folder, const char *out, struct fault_counts *counts,
                   struct error *error) {
  struct ledger_file file = {.folder = folder, .counts = counts};
  *counts = (struct fault_counts){0};
  if (!atomic_file_open(&file.out_file, out, false, error))
    return false;
  bool complete = journal_each_fault(folder, write_fault, &file, error);
  return atomic_file_commit(&file.out_file, complete, error);
}
