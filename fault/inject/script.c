#include "fault/inject/script.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/json.h"
#include "base/text.h"
#include "memory/code.h"

bool script_append(struct script *script, const struct fault *fault, struct error *error) {
  struct fault *grown = array_grow(script->faults, script->count, sizeof *fault);
  if (!grown)
    return fail_memory(error);
  script->faults = grown;
  script->faults[script->count++] = *fault;
  return true;
}

void script_free(struct script *script) {
  free(script->faults);
  *script = (struct script){0};
}

struct replay {
  struct script *script;
  int ranks;
};

static bool is_within(const json_t *value, json_int_t least, json_int_t most) {
  return json_is_integer(value) && json_integer_value(value) >= least &&
         json_integer_value(value) <= most;
}

/* The first key that is missing or wrong, or NULL. */
static const char *read_fault(const json_t *line, struct fault *fault) {
  const json_t *bits = json_at(line, "bits");
  int kind = text_find(fault_kind_names, json_text_at(line, "kind"));
  int region = text_find(region_names, json_text_at(line, "region"));
  char *end = NULL;
  *fault = (struct fault){.id = strtoull(json_text_at(line, "id"), &end, 16),
                          .kind = kind,
                          .region = region,
                          .permanent = json_is_true(json_at(line, "permanent")),
                          .aimed = json_is_true(json_at(line, "aimed")),
                          .step = json_count_at(line, "step"),
                          .progress = json_figure_at(line, "progress"),
                          .rank = (int)json_count_at(line, "rank"),
                          .offset = json_count_at(line, "offset"),
                          .word_bytes = json_count_at(line, "word_bytes"),
                          .bit_count = (int)json_array_size(bits)};
  bool bits_valid =
      fault->bit_count >= (kind == FAULT_DOUBLE ? 2 : 1) && fault->bit_count <= FAULT_MAX_BITS;
  for (int i = 0; bits_valid && i < fault->bit_count; i++) {
    bits_valid =
        is_within(json_array_get(bits, (size_t)i), 0, 8 * (GRANULE_BYTES + MAX_CHECK_BYTES));
    fault->bits[i] = (int)json_integer_value(json_array_get(bits, (size_t)i));
  }
  const struct {
    const char *key;
    bool valid;
  } fields[] = {{"id", json_text_at(line, "id")[0] && !*end},
                {"kind", kind >= 0},
                {"region", region >= 0},
                {"permanent", !(fault->permanent && kind == FAULT_POISON)},
                {"step", is_within(json_at(line, "step"), 1, INT64_MAX)},
                {"progress", fault->progress >= 0 && fault->progress <= 1e6},
                {"rank", is_within(json_at(line, "rank"), 0, INT32_MAX)},
                {"offset", is_within(json_at(line, "offset"), 0, INT64_MAX / 2)},
                {"word_bytes", is_within(json_at(line, "word_bytes"), 1, GRANULE_BYTES)},
                {"bits", bits_valid}};
  for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
    if (!fields[i].valid)
      return fields[i].key;
  return NULL;
}

static bool take_line(void *context, char *text, struct error *error) {
  struct replay *replay = context;
  struct fault fault;
  json_t *line = json_loads(text, 0, NULL);
  bool skipped = !text[strspn(text, " \t\r\n")] || json_is_null(json_at(line, "t_struck_s"));
  bool is_object = json_is_object(line);
  const char *wrong = read_fault(line, &fault);
  json_decref(line);
  replay->script->lines++;
  replay->script->skipped_lines += skipped;
  if (skipped)
    return true;
  if (!is_object)
    return fail_input(error, "not a JSON object; replay needs the faults.jsonl of a run");
  if (wrong)
    return fail_input(error, "`%s` is missing or wrong; replay needs the faults.jsonl of a run",
                      wrong);
  if (fault.rank >= replay->ranks)
    return fail_input(
        error, "this fault is on rank %d, and the job has %d; use the ranks of the first run",
        fault.rank, replay->ranks);
  return script_append(replay->script, &fault, error);
}

static int by_time(const void *left, const void *right) {
  const struct fault *a = left;
  const struct fault *b = right;
  if (a->step != b->step)
    return a->step < b->step ? -1 : 1;
  return a->progress != b->progress ? (a->progress > b->progress) - (a->progress < b->progress)
                                    : (a->id > b->id) - (a->id < b->id);
}

bool script_from_journal(struct script *script, const char *name, int ranks, struct error *error) {
  struct path file = path_is_folder(name) ? path_join(name, "faults.jsonl") : path_join("", name);
  *script = (struct script){0};
  bool ok = file_each_line(file.text, take_line, &(struct replay){script, ranks}, error);
  if (script->faults)
    qsort(script->faults, script->count, sizeof *script->faults, by_time);
  return ok;
}
