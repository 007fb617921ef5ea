#include "fault/inject/journal.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

struct path journal_path(const char *folder, int rank) {
  char name[32];
  text_format(name, sizeof name, "faults.%d.jsonl", rank);
  return path_join(folder, name);
}

void journal_append(struct json_log *journal, int rank, const struct fault *fault,
                    const struct history *history, enum outcome outcome) {
  json_t *line = json_object();
  json_t *bits = json_array();
  bool placed = fault->bit_count > 0;
  for (int i = 0; i < fault->bit_count; i++)
    json_array_append_new(bits, json_integer(fault->bits[i]));
  json_put(line, "id", json_hex(fault->id));
  json_put(line, "kind", json_text(fault_kind_names[fault->kind]));
  json_put(line, "permanent", json_false());
  json_put(line, "aimed", json_boolean(fault->aimed));
  json_put(line, "rank", json_integer(rank));
  json_put(line, "region", json_text(region_names[fault->region]));
  json_put(line, "tensor", json_text(fault->tensor));
  json_put(line, "index", placed && fault->index >= 0 ? json_integer(fault->index) : json_null());
  json_put(line, "offset", placed ? json_count(fault->offset) : json_null());
  json_put(line, "bits", bits);
  json_put(line, "step", json_count(fault->step));
  json_put(line, "t_struck_s", json_figure(history->struck_s));
  json_put(line, "t_detected_s", json_figure(history->detected_s));
  json_put(line, "outcome", json_text(outcome_names[outcome]));
  json_put(line, "words_corrected", json_count(history->corrected));
  json_put(line, "words_detected", json_count(history->detected));
  json_put(line, "words_silent", json_count(history->silent));
  json_log_append(journal, line);
}

struct merge {
  struct file_draft draft;
  struct fault_counts *counts;
  struct error *error;
};

static bool emit(struct merge *merge, const json_t *line, int outcome) {
  merge->counts->planned++;
  merge->counts->outcomes[outcome]++;
  return json_write_line(merge->draft.fd, merge->draft.name.text, line, 0, merge->error);
}

/* Holds only the faults that are open at the line in hand, however long the journal is. */
static bool merge_lines(struct merge *merge, FILE *file, json_t *open) {
  char *text = NULL;
  size_t capacity = 0;
  bool ok = true;
  while (ok && getline(&text, &capacity, file) > 0) {
    json_t *line = json_loads(text, 0, NULL); /* NULL for a last line that a kill cut short */
    const char *id = json_text_at(line, "id");
    int outcome = text_find(outcome_names, json_text_at(line, "outcome"));
    if (outcome >= 0) {
      ok = emit(merge, line, outcome);
      json_object_del(open, id);
    } else if (id[0]) {
      json_object_set(open, id, line);
    }
    json_decref(line);
  }
  free(text);
  return ok;
}

static bool merge_journal(struct merge *merge, const char *name) {
  FILE *file = fopen(name, "re");
  if (!file) /* a rank that died before it made one had planned nothing */
    return errno == ENOENT ||
           fail_system(merge->error, "cannot read %s: %s", name, strerror(errno));
  json_t *open = json_object();
  bool ok = merge_lines(merge, file, open) &&
            (!ferror(file) || fail_system(merge->error, "cannot read %s", name));
  const char *id = NULL;
  json_t *line = NULL;
  json_object_foreach(open, id, line) {
    int outcome =
        json_is_number(json_at(line, "t_struck_s")) ? OUTCOME_OVERWRITTEN : OUTCOME_NOT_INJECTED;
    json_put(line, "outcome", json_text(outcome_names[outcome]));
    ok = ok && emit(merge, line, outcome);
  }
  json_decref(open);
  fclose(file);
  return ok;
}

bool journal_merge(const char *folder, int ranks, const char *out, struct fault_counts *counts,
                   struct error *error) {
  struct merge merge = {.counts = counts, .error = error};
  *counts = (struct fault_counts){0};
  if (!file_draft_open(&merge.draft, out, error))
    return false;
  bool ok = true;
  for (int rank = 0; ok && rank < ranks; rank++)
    ok = merge_journal(&merge, journal_path(folder, rank).text);
  return file_draft_publish(&merge.draft, ok, error);
}
