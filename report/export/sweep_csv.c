#include "report/export/sweep_csv.h"

#include <stdlib.h>
#include <string.h>

#include "report/export/csv.h"
#include "report/export/sweep_rows.h"

/* What is unavailable is an empty cell. */
static void put_cell(FILE *out, const json_t *value) {
  fputc(',', out);
  if (json_is_string(value))
    csv_put_text(out, json_string_value(value));
  else if (json_is_integer(value))
    fprintf(out, "%lld", json_integer_value(value));
  else if (json_is_real(value))
    fprintf(out, "%.15g", json_real_value(value));
  else if (json_is_boolean(value))
    fputs(json_is_true(value) ? "true" : "false", out);
}

static void put_cells(FILE *out, const json_t *object, const char *const *keys) {
  for (; *keys; keys++)
    put_cell(out, json_at(object, *keys));
}

static void put_names(FILE *out, const char *const *keys) {
  for (; *keys; keys++)
    fprintf(out, ",%s", *keys);
}

/* Of a row, or with NULL the heading. The ranks have a column whether they vary or not. */
static void put_combination(FILE *out, const json_t *sweep, const json_t *row) {
  const json_t *axes = json_at(sweep, "axes");
  for (size_t i = 0; i < json_array_size(axes); i++) {
    const json_t *axis = json_array_get(axes, i);
    const char *key = json_text_at(axis, "key");
    if (strcmp(key, "ranks") != 0)
      put_cell(out, row ? json_object_get(json_at(row, "values"), key) : json_at(axis, "key"));
  }
  if (row)
    put_cell(out, json_at(row, "ranks"));
  else
    fputs(",ranks", out);
}

static void write_rows(FILE *out, const json_t *sweep) {
  static const char *const keys[] = {"status",         "exit_code", "digest",
                                     "digests_differ", "error",     NULL};
  const json_t *rows = json_at(sweep, "rows");
  fputs("row", out);
  put_combination(out, sweep, NULL);
  fputs(",runs", out);
  put_names(out, keys);
  for (const struct sweep_figure *figure = sweep_figures; figure->name; figure++)
    fprintf(out, ",%s,%s_min,%s_max", figure->name, figure->name, figure->name);
  for (size_t i = 0; i < json_array_size(rows); i++) {
    const json_t *row = json_array_get(rows, i);
    fprintf(out, "\n%zu", i + 1);
    put_combination(out, sweep, row);
    fprintf(out, ",%zu", json_array_size(json_at(row, "runs")));
    put_cells(out, row, keys);
    for (const struct sweep_figure *figure = sweep_figures; figure->name; figure++)
      put_cells(out, json_at(json_at(row, "figures"), figure->name),
                (const char *[]){"median", "min", "max", NULL});
  }
  fputc('\n', out);
}

static void write_runs(FILE *out, const json_t *sweep) {
  static const char *const keys[] = {"folder", "status",          "exit_code", "digest",
                                     "error",  "steps_completed", NULL};
  const json_t *rows = json_at(sweep, "rows");
  fputs("row,repeat", out);
  put_combination(out, sweep, NULL);
  put_names(out, keys);
  for (const struct sweep_figure *figure = sweep_figures; figure->name; figure++)
    fprintf(out, ",%s", figure->name);
  for (size_t i = 0; i < json_array_size(rows); i++) {
    const json_t *row = json_array_get(rows, i);
    for (size_t j = 0; j < json_array_size(json_at(row, "runs")); j++) {
      const json_t *run = json_array_get(json_at(row, "runs"), j);
      fprintf(out, "\n%zu,%zu", i + 1, j + 1);
      put_combination(out, sweep, row);
      put_cells(out, run, keys);
      for (const struct sweep_figure *figure = sweep_figures; figure->name; figure++)
        put_cell(out, json_at(json_at(run, "figures"), figure->name));
    }
  }
  fputc('\n', out);
}

/* They are not synced, since the same command makes them again. */
static bool publish(const char *name, void (*writer)(FILE *, const json_t *), const json_t *sweep,
                    struct error *error) {
  char *text = NULL;
  size_t bytes = 0;
  struct file_draft draft;
  FILE *out = open_memstream(&text, &bytes);
  if (!out)
    return fail_memory(error);
  writer(out, sweep);
  bool ok = (fclose(out) == 0 || fail_memory(error)) && file_draft_open(&draft, name, error);
  draft.hasty = true;
  ok = ok && file_draft_publish(&draft, file_write(draft.fd, name, text, bytes, error), error);
  free(text);
  return ok;
}

bool sweep_csv_publish(const char *folder, const json_t *sweep, struct error *error) {
  return publish(path_join(folder, SWEEP_CSV).text, write_rows, sweep, error) &&
         publish(path_join(folder, RUNS_CSV).text, write_runs, sweep, error);
}
