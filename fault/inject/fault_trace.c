#include "fault/inject/fault_trace.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/heap.h"
#include "base/line_reader.h"

struct replay {
  struct fault_trace *trace;
  int ranks;
};

/* A table library such as pandas writes 2 as 2.0 in any column that also has a null. */
static void restore_integers(json_t *line) {
  const char *key = NULL;
  json_t *value = NULL;
  json_object_foreach(line, key, value) {
    double number = json_real_value(value);
    if (json_is_real(value) && number == floor(number) && fabs(number) < 0x1p53)
      json_object_set_new(line, key, json_integer((json_int_t)number));
  }
}

static bool take_line(void *context, char *text, uint64_t number, struct error *error) {
  struct replay *replay = context;
  struct fault fault;
  json_t *line = json_loads(text, 0, NULL);
  restore_integers(line);
  bool skipped = !text[strspn(text, " \t")] || json_is_null(json_at(line, "t_struck_s"));
  bool is_object = json_is_object(line);
  const char *wrong = fault_from_json(line, &fault);
  json_decref(line);
  replay->trace->lines = number;
  replay->trace->skipped_lines += skipped;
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
  ARRAY_APPEND(replay->trace->faults, replay->trace->count, fault);
  return true;
}

bool fault_trace_from_replay(struct fault_trace *trace, const char *name, int ranks,
                             struct error *error) {
  struct path file = path_is_folder(name) ? path_join(name, "faults.jsonl") : path_join("", name);
  *trace = (struct fault_trace){0};
  bool ok = text_lines_read(file.text, take_line, &(struct replay){trace, ranks}, error);
  if (trace->faults)
    qsort(trace->faults, trace->count, sizeof *trace->faults, fault_compare_times);
  return ok;
}
