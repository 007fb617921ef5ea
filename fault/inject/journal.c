#include "fault/inject/journal.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/numbers.h"
#include "base/text.h"
#include "fault/inject/journal_faults.h"

#define RESTORES_FILE "restores.jsonl"

/* In natural order these sort by launch, and the lasting ones last, which is how they are merged.
 */
struct path journal_path(const char *folder, uint64_t launch, int rank) {
  char name[64];
  text_format(name, sizeof name, "faults.%" PRIu64 ".%d.jsonl", launch, rank);
  return path_join(folder, name);
}

struct path journal_lasting_path(const char *folder, int rank) {
  char name[48];
  text_format(name, sizeof name, "faults.lasting.%d.jsonl", rank);
  return path_join(folder, name);
}

static bool is_journal(const char *name) {
  return text_starts_with(name, "faults.") && text_ends_with(name, ".jsonl");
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

/* In order of epoch. Each one's `step` is lowered to the least of its own and all later ones'. */
struct restores {
  struct restore *list;
  size_t count;
  uint64_t trial_epoch;
};

static bool take_restore(void *context, json_t *line, struct error *error) {
  struct restores *restores = context;
  struct restore restore = {json_count_at(line, "epoch"), json_count_at(line, "step"),
                            json_is_true(json_at(line, "new_trial")),
                            json_figure_at(line, "t_detected_s")};
  struct restore *grown = array_grow(restores->list, restores->count, sizeof restore);
  if (!grown)
    return fail_memory(error);
  restores->list = grown;
  for (size_t i = restores->count; i-- > 0 && grown[i].step > restore.step;)
    grown[i].step = restore.step;
  grown[restores->count++] = restore;
  restores->trial_epoch = restore.new_trial ? restore.epoch : restores->trial_epoch;
  return true;
}

static bool read_restores(struct restores *restores, const char *folder, struct error *error) {
  *restores = (struct restores){0};
  return json_log_read(path_join(folder, RESTORES_FILE).text, 0, take_restore, restores, error);
}

/* The one that ended a line's epoch, or NULL. */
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

static bool has_struck(const json_t *line) {
  return json_is_number(json_at(line, "t_struck_s"));
}

struct recall {
  const char *folder;
  uint64_t launch;
  const struct journal_mark *marks;
  size_t mark_count;
  json_t *ids;
  uint64_t last_step;
};

static bool recall_line(void *context, json_t *line, struct error *error) {
  struct recall *recall = context;
  (void)error;
  if (has_struck(line) || !is_open(line)) {
    json_object_set_new(recall->ids, json_text_at(line, "id"), json_true());
    recall->last_step = max_u64(recall->last_step, json_count_at(line, "step"));
  }
  return true;
}

static bool recall_file(void *context, const char *name, struct error *error) {
  struct recall *recall = context;
  if (!is_journal(name))
    return true;
  char *end = NULL;
  uint64_t launch = strtoull(name + strlen("faults."), &end, 10); /* 0 for a lasting one */
  uint64_t rank = strtoull(end + 1, NULL, 10);
  bool marked = launch > 0 && launch == recall->launch && rank < recall->mark_count;
  return (launch > 0 && launch < recall->launch) ||
         json_log_read(path_join(recall->folder, name).text, marked ? recall->marks[rank].bytes : 0,
                       recall_line, recall, error);
}

bool journal_recall(const char *folder, uint64_t launch, const struct journal_mark *marks,
                    size_t mark_count, json_t **recalled, struct error *error) {
  struct recall recall = {folder, launch, marks, mark_count, json_object(), 0};
  struct restores restores;
  bool ok = read_restores(&restores, folder, error) &&
            folder_each_name(folder, recall_file, &recall, error);
  *recalled = json_pack("{so so so}", "ids", recall.ids, "last_step", json_count(recall.last_step),
                        "last_epoch",
                        json_count(restores.count ? restores.list[restores.count - 1].epoch : 0));
  free(restores.list);
  return ok;
}

static bool keep_last(void *lines, json_t *line, struct error *error) {
  return json_object_set(lines, json_text_at(line, "id"), line) == 0 || fail_memory(error);
}

static bool read_record(const json_t *line, struct fault_record *record) {
  bool valid = !journal_read_fault(line, &record->fault);
  const json_t *index = json_at(line, "index");
  record->fault.chip = (int)json_count_at(line, "chip");
  record->fault.index = json_is_integer(index) ? json_integer_value(index) : -1;
  text_format(record->fault.tensor, sizeof record->fault.tensor, "%s",
              json_text_at(line, "tensor"));
  record->history = (struct log_series){
      json_figure_at(line, "t_struck_s"),     json_figure_at(line, "t_detected_s"),
      json_count_at(line, "words_corrected"), json_count_at(line, "words_detected"),
      json_count_at(line, "words_silent"),    json_count_at(line, "borrowers_reached"),
      json_is_true(json_at(line, "collided"))};
  return valid;
}

bool journal_each_lasting(const char *folder, int rank, record_visitor *visit, void *context,
                          struct error *error) {
  struct path file = journal_lasting_path(folder, rank);
  struct restores restores = {0};
  json_t *lines = json_object();
  bool ok = json_log_read(file.text, 0, keep_last, lines, error) &&
            (json_object_size(lines) == 0 || read_restores(&restores, folder, error));
  const char *id = NULL;
  json_t *line = NULL;
  json_object_foreach(lines, id, line) {
    struct fault_record record = {.used_step = used_step_if_kept(&restores, line)};
    if (ok && json_count_at(line, "journal.epoch") >= restores.trial_epoch)
      ok = (read_record(line, &record) ||
            fail_system(error, "%s is damaged at fault %s", file.text, id)) &&
           visit(context, &record, error);
  }
  json_decref(lines);
  free(restores.list);
  return ok;
}

struct merge {
  const char *folder;
  json_visitor *visit;
  void *context;
  struct restores restores;
  json_t *open; /* by id: only the faults that are open at the line in hand */
};

/* What was left open when the state was restored went with the old state. */
static int final_outcome(const struct merge *merge, json_t *line) {
  const struct restore *next = is_open(line) ? restore_after(&merge->restores, line) : NULL;
  int outcome = text_find(outcome_names, json_text_at(line, "outcome"));
  if (next && outcome == OUTCOME_FATAL && json_is_null(json_at(line, "t_detected_s")))
    json_put(line, "t_detected_s", json_figure(next->detected_s));
  if (used_step_if_kept(&merge->restores, line))
    return OUTCOME_SILENT;
  if (!next || next->new_trial)
    return outcome;
  if (outcome == OUTCOME_LATENT && !json_is_true(json_at(line, "permanent")))
    return OUTCOME_OVERWRITTEN;
  return outcome == OUTCOME_FATAL ? OUTCOME_RECOVERED : outcome;
}

/* Whether the fault was detected and ended its run or trial. If the same trial was restored and
 * went on, it did not, and whatever wrong data the restore kept is still in use. */
static bool stopped_trial(const struct merge *merge, const json_t *line) {
  const struct restore *next = restore_after(&merge->restores, line);
  bool fatal = text_find(outcome_names, json_text_at(line, "outcome")) == OUTCOME_FATAL;
  return fatal && (!next || next->new_trial);
}

static bool emit(struct merge *merge, json_t *line, struct error *error) {
  int outcome = final_outcome(merge, line);
  enum fault_class fault_class = fault_class_of(outcome, stopped_trial(merge, line));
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

static bool merge_file(void *context, const char *name, struct error *error) {
  struct merge *merge = context;
  return !is_journal(name) ||
         json_log_read(path_join(merge->folder, name).text, 0, merge_line, merge, error);
}

bool journal_each_fault(const char *folder, json_visitor *visit, void *context,
                        struct error *error) {
  struct merge merge = {
      .folder = folder, .visit = visit, .context = context, .open = json_object()};
  bool ok = read_restores(&merge.restores, folder, error) &&
            folder_each_name(folder, merge_file, &merge, error);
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
  struct file_draft draft;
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
  return json_write_line(file->draft.fd, file->draft.name.text, line, 0, error);
}

bool journal_merge(const char *folder, const char *out, struct fault_counts *counts,
                   struct error *error) {
  struct ledger_file file = {.folder = folder, .counts = counts};
  *counts = (struct fault_counts){0};
  return file_draft_open(&file.draft, out, error) &&
         file_draft_publish(&file.draft, journal_each_fault(folder, write_fault, &file, error),
                            error);
}
