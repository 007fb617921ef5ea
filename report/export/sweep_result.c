#include "report/export/sweep_result.h"

#include <math.h>
#include <stdlib.h>

#include "base/heap.h"
#include "base/statistics.h"
#include "report/export/csv.h"
#include "report/export/result_common.h"

const struct sweep_figure sweep_figures[] = {
    {"step_s", "step_seconds.p50", "Step time", QUANTITY_SECONDS, BASIS_MEASURED},
    {"sustained_gbps", "bandwidth.sustained_gbps", "Sustained bandwidth", QUANTITY_GBPS,
     BASIS_MEASURED},
    {"ceiling_gbps", "bandwidth.ceiling_gbps", "Peak bandwidth", QUANTITY_GBPS, BASIS_MEASURED},
    {"goodput", "goodput", "Goodput", QUANTITY_SHARE, BASIS_MEASURED},
    {"wall_s", "wall_s", "Wall time", QUANTITY_SECONDS, BASIS_MEASURED},
    {"peak_rss_bytes", "memory.peak_rss_bytes", "Peak memory", QUANTITY_BYTES, BASIS_MEASURED},
    {"idle_fraction", "pipeline.measured_idle_fraction", "Pipeline bubble", QUANTITY_SHARE,
     BASIS_MEASURED},
    {"hit_rate", "cache.hit_rate", "Cache hit rate", QUANTITY_SHARE, BASIS_COUNTED},
    {"protocol_messages", "cache.protocol_messages", "Protocol messages", QUANTITY_COUNT,
     BASIS_COUNTED},
    {"message_bytes", "cache.message_bytes", "Message payload", QUANTITY_BYTES, BASIS_COUNTED},
    {"recovery_s", "time.recovery", "Recovery time", QUANTITY_SECONDS, BASIS_MEASURED},
    {"loss", "loss.last", "Final loss", QUANTITY_NUMBER, BASIS_MEASURED},
    {NULL},
};

json_t *sweep_row(const json_t *sweep, size_t index) {
  return json_array_get(json_at(sweep, "rows"), index);
}

json_t *sweep_runs(const json_t *sweep, size_t index) {
  return json_at(sweep_row(sweep, index), "runs");
}

static json_t *copy_of(const json_t *root, const char *key) {
  json_t *value = json_at(root, key);
  return value ? json_incref(value) : json_null();
}

static json_t *figure_of(const json_t *result, const char *source) {
  json_t *parts = json_at(result, source);
  if (!json_is_object(parts))
    return copy_of(result, source);
  const char *name = NULL;
  json_t *part = NULL;
  long double total = 0;
  json_object_foreach(parts, name, part) {
    total += json_number_value(part);
  }
  return json_total(total);
}

json_t *sweep_run_of(const json_t *result, const char *folder) {
  static const char *const kept[] = {"status",          "exit_code", "error", "digest",
                                     "steps_completed", "warnings",  NULL};
  json_t *run = json_pack("{so}", "folder", json_text(folder));
  json_t *figures = json_object();
  for (const char *const *key = kept; *key; key++)
    json_put(run, *key, copy_of(result, *key));
  if (!folder && json_count_at(result, "exit_code") == CODE_BAD_INPUT)
    result_set_status(run, RESULT_REFUSED);
  for (const struct sweep_figure *figure = sweep_figures; figure->name; figure++)
    json_put(figures, figure->name, figure_of(result, figure->source));
  json_put(run, "figures", figures);
  return run;
}

/* Orders runs by status, and those with the same status by whether their exit code is 0. */
static int severity(const json_t *run) {
  return 2 * (int)result_status(run) + (json_count_at(run, "exit_code") != 0);
}

static json_t *spread_of(const json_t *runs, const char *name) {
  double *values = heap_calloc(json_array_size(runs), sizeof *values);
  size_t count = 0;
  for (size_t i = 0; i < json_array_size(runs); i++) {
    const json_t *run = json_array_get(runs, i);
    values[count] = json_figure_at(json_at(run, "figures"), name);
    /* A run that ended early did a different amount of work, so its figures are left out. */
    bool finished = result_status(run) == RESULT_COMPLETED || result_status(run) == RESULT_CORRUPT;
    if (finished && isfinite(values[count]))
      count++;
  }
  json_t *spread = json_null();
  if (count > 0) {
    double median = median_sort(values, count);
    spread = json_pack("{so sf sf so}", "median", json_figure(median), "min", values[0], "max",
                       values[count - 1], "count", json_count(count));
  }
  free(values);
  return spread;
}

void sweep_summarise_row(json_t *row) {
  const json_t *runs = json_at(row, "runs");
  const json_t *worst = NULL;
  const char *digest = "";
  bool differ = false;
  for (size_t i = 0; i < json_array_size(runs); i++) {
    const json_t *run = json_array_get(runs, i);
    const char *own = json_text_at(run, "digest");
    if (!worst || severity(run) > severity(worst))
      worst = run;
    if (!digest[0])
      digest = own;
    differ |= own[0] && strcmp(own, digest) != 0;
  }
  result_set_status(row, worst ? result_status(worst) : RESULT_PENDING);
  json_put(row, "exit_code", copy_of(worst, "exit_code"));
  json_put(row, "error", copy_of(worst, "error"));
  json_put(row, "digest", json_text(differ ? NULL : digest));
  json_put(row, "digests_differ", json_boolean(differ));
  json_t *figures = json_object();
  for (const struct sweep_figure *figure = sweep_figures; figure->name; figure++)
    json_put(figures, figure->name, spread_of(runs, figure->name));
  json_put(row, "figures", figures);
}

size_t sweep_count_runs(const json_t *sweep) {
  size_t count = 0;
  for (size_t i = 0; sweep_row(sweep, i); i++)
    count += json_array_size(sweep_runs(sweep, i));
  return count;
}

static void add_message(json_t *messages, const char *text, size_t row_number) {
  if (!text || !text[0])
    return;
  if (!json_object_get(messages, text))
    json_object_set_new(messages, text, json_array());
  json_array_append_new(json_object_get(messages, text), json_count(row_number));
}

json_t *sweep_collect_messages(const json_t *sweep, enum sweep_message kind) {
  json_t *messages = json_object();
  for (size_t number = 1; sweep_row(sweep, number - 1); number++) {
    const json_t *row = sweep_row(sweep, number - 1);
    const json_t *warnings = json_at(json_array_get(json_at(row, "runs"), 0), "warnings");
    if (kind == SWEEP_ERRORS)
      add_message(messages, json_text_at(row, "error"), number);
    if (kind == SWEEP_SUSPICIONS && result_exit_code(row) == CODE_SUSPECT)
      add_message(messages,
                  "a run completed, but a host may be faulty; `trainmem status` on the run's "
                  "folder says why",
                  number);
    if (kind == SWEEP_SUSPICIONS && json_is_true(json_at(row, "digests_differ")))
      add_message(
          messages,
          "digests differ between repeats. That is expected only with sync.mode=ssp or asp, "
          "or when the run's length or its faults are set by time; runs.csv has each digest",
          number);
    for (size_t i = 0; kind == SWEEP_WARNINGS && i < json_array_size(warnings); i++)
      add_message(messages, json_string_value(json_array_get(warnings, i)), number);
  }
  return messages;
}

static bool is_valid(const json_t *sweep) {
  bool valid = json_count_at(sweep, "schema") == SWEEP_SCHEMA && result_is_sweep(sweep) &&
               sweep_row(sweep, 0);
  for (size_t i = 0; valid && sweep_row(sweep, i); i++) {
    const json_t *runs = sweep_runs(sweep, i);
    valid = json_is_array(runs);
    for (size_t j = 0; valid && j < json_array_size(runs); j++)
      valid = json_text_at(json_array_get(runs, j), "status")[0];
  }
  return valid;
}

bool sweep_read(const char *folder, json_t **sweep, struct error *error) {
  struct path file = path_join(folder, SWEEP_FILE);
  json_error_t problem;
  *sweep = json_load_file(file.text, 0, &problem);
  if (!*sweep)
    return fail_input(error, "%s:%d: %s", file.text, problem.line, problem.text);
  if (is_valid(*sweep))
    return true;
  json_decref(*sweep);
  *sweep = NULL;
  return fail_input(error, "%s is not a sweep of schema %d, which is what this version reads",
                    file.text, SWEEP_SCHEMA);
}

/* A whole number is written without the ".0" that JSON would give it. */
static void put_figure(FILE *out, const json_t *value) {
  if (json_is_real(value))
    fprintf(out, ",%.15g", json_real_value(value));
  else
    csv_put_value(out, value);
}

/* Writes the values that a row sweeps, or their headings if `row` is NULL. The number of ranks is
 * always the last of these columns, whether it is swept or not. */
static void put_combination(FILE *out, const json_t *sweep, const json_t *row) {
  const json_t *axes = json_at(sweep, "axes");
  for (size_t i = 0; i < json_array_size(axes); i++) {
    const json_t *axis = json_array_get(axes, i);
    const char *key = json_text_at(axis, "key");
    if (strcmp(key, "ranks") != 0)
      csv_put_value(out, row ? json_object_get(json_at(row, "values"), key) : json_at(axis, "key"));
  }
  if (row)
    csv_put_value(out, json_at(row, "ranks"));
  else
    fputs(",ranks", out);
}

static void write_rows(FILE *out, const json_t *sweep) {
  static const char *const keys[] = {"status",         "exit_code", "digest",
                                     "digests_differ", "error",     NULL};
  static const char *const statistics[] = {"median", "min", "max", NULL};
  fputs("row", out);
  put_combination(out, sweep, NULL);
  fputs(",runs", out);
  csv_put_headings(out, keys);
  for (const struct sweep_figure *figure = sweep_figures; figure->name; figure++)
    fprintf(out, ",%s,%s_min,%s_max", figure->name, figure->name, figure->name);
  for (size_t i = 0; sweep_row(sweep, i); i++) {
    const json_t *row = sweep_row(sweep, i);
    fprintf(out, "\n%zu", i + 1);
    put_combination(out, sweep, row);
    fprintf(out, ",%zu", json_array_size(json_at(row, "runs")));
    csv_put_values(out, row, keys);
    for (const struct sweep_figure *figure = sweep_figures; figure->name; figure++)
      for (const char *const *key = statistics; *key; key++)
        put_figure(out, json_at(json_at(json_at(row, "figures"), figure->name), *key));
  }
  fputc('\n', out);
}

static void write_runs(FILE *out, const json_t *sweep) {
  static const char *const keys[] = {"folder", "status",          "exit_code", "digest",
                                     "error",  "steps_completed", NULL};
  fputs("row,repeat", out);
  put_combination(out, sweep, NULL);
  csv_put_headings(out, keys);
  for (const struct sweep_figure *figure = sweep_figures; figure->name; figure++)
    fprintf(out, ",%s", figure->name);
  for (size_t i = 0; sweep_row(sweep, i); i++) {
    const json_t *row = sweep_row(sweep, i);
    for (size_t j = 0; j < json_array_size(json_at(row, "runs")); j++) {
      const json_t *run = json_array_get(json_at(row, "runs"), j);
      fprintf(out, "\n%zu,%zu", i + 1, j + 1);
      put_combination(out, sweep, row);
      csv_put_values(out, run, keys);
      for (const struct sweep_figure *figure = sweep_figures; figure->name; figure++)
        put_figure(out, json_at(json_at(run, "figures"), figure->name));
    }
  }
  fputc('\n', out);
}

static bool publish(const char *name, void (*writer)(FILE *, const json_t *), const json_t *sweep,
                    struct error *error) {
  struct atomic_file file;
  if (!atomic_file_open(&file, name, true, error))
    return false;
  writer(file.out, sweep);
  return atomic_file_commit(&file, true, error);
}

bool sweep_csv_publish(const char *folder, const json_t *sweep, struct error *error) {
  return publish(path_join(folder, SWEEP_CSV).text, write_rows, sweep, error) &&
         publish(path_join(folder, RUNS_CSV).text, write_runs, sweep, error);
}
