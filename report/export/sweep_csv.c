#include "report/export/sweep_csv.h"

#include "report/export/csv.h"
#include "report/export/output_stream.h"
#include "report/export/sweep_rows.h"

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
  const json_t *rows = json_at(sweep, "rows");
  fputs("row", out);
  put_combination(out, sweep, NULL);
  fputs(",runs", out);
  csv_put_headings(out, keys);
  for (const struct sweep_figure *figure = sweep_figures; figure->name; figure++)
    fprintf(out, ",%s,%s_min,%s_max", figure->name, figure->name, figure->name);
  for (size_t i = 0; i < json_array_size(rows); i++) {
    const json_t *row = json_array_get(rows, i);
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
  const json_t *rows = json_at(sweep, "rows");
  fputs("row,repeat", out);
  put_combination(out, sweep, NULL);
  csv_put_headings(out, keys);
  for (const struct sweep_figure *figure = sweep_figures; figure->name; figure++)
    fprintf(out, ",%s", figure->name);
  for (size_t i = 0; i < json_array_size(rows); i++) {
    const json_t *row = json_array_get(rows, i);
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
  struct output_stream stream;
  if (!output_stream_open(&stream, name, true, error))
    return false;
  writer(stream.out, sweep);
  return output_stream_commit(&stream, true, error);
}

bool sweep_csv_publish(const char *folder, const json_t *sweep, struct error *error) {
  return publish(path_join(folder, SWEEP_CSV).text, write_rows, sweep, error) &&
         publish(path_join(folder, RUNS_CSV).text, write_runs, sweep, error);
}
