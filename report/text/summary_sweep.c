/* The summary of a sweep: a table with one row for each combination, then errors and warnings. */
#include <inttypes.h>
#include <math.h>

#include "base/numbers.h"
#include "report/export/sweep_result.h"
#include "report/text/summary.h"
#include "report/text/table.h"

enum { MAX_WARNINGS = 3, ROW_LIST_BYTES = 60 };

static const struct column {
  const char *figure, *heading, *template;
  bool with_spread;
  bool only_if_it_varies; /* from row to row */
} columns[] = {
    {"step_s", "step time", "{median:time}", .with_spread = true},
    {"sustained_gbps", "GB/s", "{median:.2f}", .with_spread = true},
    {"goodput", "goodput", .template = "{median:.1%}"},
    {"peak_rss_bytes", "peak RSS", .template = "{median:size}"},
    {"hit_rate", "hit rate", "{median:.1%}", .only_if_it_varies = true},
    {"protocol_messages", "messages", "{median:count}", .only_if_it_varies = true},
    {"loss", "loss", .template = "{median:.4f}"},
};

static const json_t *figure_in(const json_t *row, const struct column *column) {
  return json_at(json_at(row, "figures"), column->figure);
}

static bool is_worth_showing(const json_t *rows, const struct column *column) {
  double least = NAN;
  double most = NAN;
  for (size_t i = 0; i < json_array_size(rows); i++) {
    double median = json_figure_at(figure_in(json_array_get(rows, i), column), "median");
    least = fmin(least, median);
    most = fmax(most, median);
  }
  return column->only_if_it_varies ? most > least : isfinite(most);
}

static void add_outcome(struct table *table, const json_t *sweep, const json_t *row) {
  for (size_t i = 0; i < json_array_size(json_at(sweep, "axes")); i++) {
    const char *key = json_text_at(json_array_get(json_at(sweep, "axes"), i), "key");
    const char *value = json_string_value(json_object_get(json_at(row, "values"), key));
    table_add_cell(table, key, value ? value : "");
  }
  struct phrase digest = phrase_from_json(row, "[{digest}|[{digests_differ:if}differ|-]]");
  table_add_cell(table, "status",
                 result_exit_code(row) == CODE_SUSPECT ? "suspect" : json_text_at(row, "status"));
  table_add_cell(table, "digest", phrase_format("%.8s", digest.text).text);
  if (json_count_at(sweep, "repeat") > 1)
    table_add_cell(table, "runs", phrase_format("%zu", json_array_size(json_at(row, "runs"))).text);
}

static void add_figure(struct table *table, const json_t *sweep, const json_t *row,
                       const struct column *column) {
  const json_t *figure = figure_in(row, column);
  double median = json_figure_at(figure, "median");
  double range = json_figure_at(figure, "max") - json_figure_at(figure, "min");
  bool has_spread = json_count_at(figure, "count") > 1 && median > 0;
  table_add_cell(table, column->heading,
                 phrase_from_json(figure, isfinite(median) ? column->template : "-").text);
  if (column->with_spread && json_count_at(sweep, "repeat") > 1)
    table_add_cell(table, "spread",
                   has_spread ? phrase_format("%.1f%%", 100 * range / median).text : "");
}

static void show_table(FILE *out, const json_t *sweep) {
  const json_t *rows = json_at(sweep, "rows");
  bool shown[COUNT_OF(columns)];
  for (size_t i = 0; i < COUNT_OF(columns); i++)
    shown[i] = is_worth_showing(rows, &columns[i]);
  struct table table = {0};
  table_add_row(&table, NULL, "row");
  for (size_t row = 0; row < json_array_size(rows); row++) {
    table_add_row(&table, NULL, phrase_format("%zu", row + 1).text);
    add_outcome(&table, sweep, json_array_get(rows, row));
    for (size_t i = 0; i < COUNT_OF(columns); i++)
      if (shown[i])
        add_figure(&table, sweep, json_array_get(rows, row), &columns[i]);
  }
  table_print(&table, out, json_array_size(json_at(sweep, "axes")) + 3);
}

/* Such as "row 2", "rows 1, 3 and 40 more" or "every row". */
static struct phrase name_rows(const json_t *numbers, size_t row_count) {
  size_t count = json_array_size(numbers);
  if (count == row_count && count > 1)
    return phrase_format("every row");
  struct phrase list = {""};
  size_t listed = 0;
  while (listed < count && strlen(list.text) < ROW_LIST_BYTES)
    phrase_append_item(&list, "%lld", json_integer_value(json_array_get(numbers, listed++)));
  if (listed < count)
    phrase_append(&list, " and %zu more", count - listed);
  return phrase_format("%s %s", count > 1 ? "rows" : "row", list.text);
}

static void show_messages(FILE *out, const json_t *sweep, enum sweep_message kind,
                          const char *label, size_t most) {
  json_t *messages = sweep_collect_messages(sweep, kind);
  const char *text = NULL;
  json_t *numbers = NULL;
  size_t count = 0;
  json_object_foreach(messages, text, numbers) {
    struct phrase rows = name_rows(numbers, json_array_size(json_at(sweep, "rows")));
    if (count++ < most)
      summary_row(out, label, "%s: %s", rows.text, text);
  }
  if (count > most)
    summary_row(out, label, "%zu more are in sweep.json", count - most);
  json_decref(messages);
}

void summary_of_sweep(FILE *out, const json_t *sweep, const char *folder) {
  enum result_status status = result_status(sweep);
  bool ended = status == RESULT_COMPLETED || status == RESULT_STOPPED;
  uint64_t repeat = json_count_at(sweep, "repeat");
  fprintf(out, "sweep %s: %zu of %" PRIu64 " runs\n\n",
          ended ? json_text_at(sweep, "status") : "running, or killed", sweep_count_runs(sweep),
          repeat * json_array_size(json_at(sweep, "rows")));
  show_table(out, sweep);
  fputc('\n', out);
  summary_row(out, "digests",
              "checksums of the final model state: rows with the same digest trained identically");
  if (repeat > 1)
    summary_row(out, "figures",
                "medians over each row's finished runs; spread is (max - min) / median");
  show_messages(out, sweep, SWEEP_ERRORS, "error", SIZE_MAX);
  show_messages(out, sweep, SWEEP_SUSPICIONS, "suspect", SIZE_MAX);
  show_messages(out, sweep, SWEEP_WARNINGS, "warning", MAX_WARNINGS);
  struct phrase files = phrase_format("sweep.csv, runs.csv and sweep.json in %s", folder);
  if (status != RESULT_COMPLETED)
    phrase_append(&files, "; to resume, run the same command with that folder as --out");
  summary_row(out, "output", "%s", files.text);
}
