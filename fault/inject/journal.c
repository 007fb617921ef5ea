#include "fault/inject/journal.h"

#include "base/text.h"

struct path journal_path(const char *folder, int rank) {
  char name[32];
  text_format(name, sizeof name, "faults.%d.jsonl", rank);
  return path_join(folder, name);
}

json_t *journal_line(const struct fault_record *record) {
  const struct fault *fault = &record->fault;
  const struct history *history = &record->history;
  json_t *line = json_object();
  json_t *bits = json_array();
  bool placed = fault->bit_count > 0;
  for (int i = 0; i < fault->bit_count; i++)
    json_array_append_new(bits, json_integer(fault->bits[i]));
  json_put(line, "id", json_hex(fault->id));
  json_put(line, "kind", json_text(fault_kind_names[fault->kind]));
  json_put(line, "permanent", json_boolean(fault->permanent));
  json_put(line, "aimed", json_boolean(fault->aimed));
  json_put(line, "rank", json_integer(fault->rank));
  json_put(line, "region", json_text(region_names[fault->region]));
  json_put(line, "tensor", json_text(fault->tensor));
  json_put(line, "index", placed && fault->index >= 0 ? json_integer(fault->index) : json_null());
  json_put(line, "offset", placed ? json_count(fault->offset) : json_null());
  json_put(line, "bits", bits);
  json_put(line, "word_bytes", placed ? json_count(fault->word_bytes) : json_null());
  json_put(line, "chip", placed ? json_integer(fault->chip) : json_null());
  json_put(line, "step", json_count(fault->step));
  json_put(line, "progress", placed ? json_figure(fault->progress) : json_null());
  json_put(line, "t_struck_s", json_figure(history->struck_s));
  json_put(line, "t_detected_s", json_figure(history->detected_s));
  json_put(line, "outcome", json_text(outcome_names[record->outcome]));
  json_put(line, "words_corrected", json_count(history->corrected));
  json_put(line, "words_detected", json_count(history->detected));
  json_put(line, "words_silent", json_count(history->silent));
  json_put(line, "collided", json_boolean(history->collided));
  return line;
}

struct merge {
  struct file_draft draft;
  struct fault_counts *counts;
  json_t *open; /* by id: only the faults that are open at the line in hand */
};

static bool emit(struct merge *merge, const json_t *line, int outcome, struct error *error) {
  merge->counts->planned++;
  merge->counts->collisions += json_is_true(json_at(line, "collided"));
  merge->counts->outcomes[outcome]++;
  return json_write_line(merge->draft.fd, merge->draft.name.text, line, 0, error);
}

static bool merge_line(void *context, char *text, struct error *error) {
  struct merge *merge = context;
  json_t *line = json_loads(text, 0, NULL); /* NULL for a last line that a kill cut short */
  const char *id = json_text_at(line, "id");
  int outcome = text_find(outcome_names, json_text_at(line, "outcome"));
  bool ok = outcome < 0 || emit(merge, line, outcome, error);
  if (outcome >= 0)
    json_object_del(merge->open, id);
  else if (id[0])
    json_object_set(merge->open, id, line);
  json_decref(line);
  return ok;
}

static bool merge_journal(struct merge *merge, const char *name, struct error *error) {
  merge->open = json_object();
  /* A rank that died before it made its journal had planned nothing. */
  bool ok = !path_exists(name) || file_each_line(name, merge_line, merge, error);
  const char *id = NULL;
  json_t *line = NULL;
  json_object_foreach(merge->open, id, line) {
    int outcome =
        json_is_number(json_at(line, "t_struck_s")) ? OUTCOME_OVERWRITTEN : OUTCOME_NOT_INJECTED;
    json_put(line, "outcome", json_text(outcome_names[outcome]));
    ok = ok && emit(merge, line, outcome, error);
  }
  json_decref(merge->open);
  return ok;
}

bool journal_merge(const char *folder, int ranks, const char *out, struct fault_counts *counts,
                   struct error *error) {
  struct merge merge = {.counts = counts};
  *counts = (struct fault_counts){0};
  if (!file_draft_open(&merge.draft, out, error))
    return false;
  bool ok = true;
  for (int rank = 0; ok && rank < ranks; rank++)
    ok = merge_journal(&merge, journal_path(folder, rank).text, error);
  return file_draft_publish(&merge.draft, ok, error);
}
