#include "report/text/summary_sweep.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "report/export/sweep_rows.h"
#include "report/text/table.h"

enum { MOST_WARNINGS = 3, DIGEST_DIGITS = 8, ROW_LIST_BYTES = 120 };

enum unit { UNIT_SECONDS, UNIT_RATE, UNIT_SHARE, UNIT_BYTES, UNIT_COUNT, UNIT_LOSS };

struct column {
  const char *figure, *heading;
  enum unit unit;
  bool with_spread;
  bool if_it_varies; /* from row to row */
};

static const struct column figure_columns[] = {
    {"step_s", "step", UNIT_SECONDS, true, false},
    {"sustained_gbps", "GB/s", UNIT_RATE, true, false},
    {"goodput", "goodput", UNIT_SHARE, false, false},
    {"peak_rss_bytes", "memory", UNIT_BYTES, false, false},
    {"hit_rate", "hits", UNIT_SHARE, false, true},
    {"protocol_messages", "messages", UNIT_COUNT, false, true},
    {"loss", "loss", UNIT_LOSS, false, false},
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
  return column->if_it_varies ? most > least : isfinite(most);
}

static struct shown show_figure(double value, enum unit unit) {
  struct shown shown;
  uint64_t whole = (uint64_t)fmin(fmax(value, 0), 1e19);
  if (unit == UNIT_SECONDS)
    return show_seconds(value);
  if (unit == UNIT_BYTES || unit == UNIT_COUNT)
    return unit == UNIT_BYTES ? show_size(whole) : show_count(whole);
  if (unit == UNIT_SHARE)
    text_format(shown.text, sizeof shown.text, "%.1f%%", 100 * value);
  else
    text_format(shown.text, sizeof shown.text, "%.*f", unit == UNIT_LOSS ? 4 : 2, value);
  return shown;
}

/* With a NULL row these three add headings. */
static void add_figure(struct table *table, const json_t *row, const struct column *column,
                       bool repeated) {
  const json_t *figure = figure_in(row, column);
  double median = json_figure_at(figure, "median");
  double range = json_figure_at(figure, "max") - json_figure_at(figure, "min");
  if (!row)
    table_add(table, "%s", column->heading);
  else
    table_add(table, "%s", isfinite(median) ? show_figure(median, column->unit).text : "-");
  if (!column->with_spread || !repeated)
    return;
  if (json_count_at(figure, "count") > 1 && median > 0)
    table_add(table, "%.1f%%", 100 * range / median);
  else
    table_add(table, "%s", row ? "" : "spread");
}

static void add_combination(struct table *table, const json_t *axes, const json_t *row) {
  for (size_t i = 0; i < json_array_size(axes); i++) {
    const char *key = json_text_at(json_array_get(axes, i), "key");
    const char *value = json_string_value(json_object_get(json_at(row, "values"), key));
    table_add(table, "%s", !row ? key : value ? value : "");
  }
}

static void add_outcome(struct table *table, const json_t *row, bool repeated) {
  const char *digest = json_text_at(row, "digest");
  bool suspect = json_count_at(row, "exit_code") == CODE_SUSPECT;
  table_add(table, "%s", !row ? "status" : suspect ? "suspect" : json_text_at(row, "status"));
  if (json_is_true(json_at(row, "digests_differ")))
    table_add(table, "differ");
  else
    table_add(table, "%.*s", DIGEST_DIGITS, !row ? "digest" : digest[0] ? digest : "-");
  if (repeated && row)
    table_add(table, "%zu", json_array_size(json_at(row, "runs")));
  else if (repeated)
    table_add(table, "runs");
}

static void show_table(FILE *out, const json_t *sweep) {
  const json_t *rows = json_at(sweep, "rows");
  const json_t *axes = json_at(sweep, "axes");
  bool repeated = json_count_at(sweep, "repeat") > 1;
  bool shown[COUNT_OF(figure_columns)];
  struct table table = {NULL};
  for (size_t i = 0; i < COUNT_OF(figure_columns); i++)
    shown[i] = is_worth_showing(rows, &figure_columns[i]);
  for (size_t number = 0; number <= json_array_size(rows); number++) {
    const json_t *row = number ? json_array_get(rows, number - 1) : NULL;
    table_begin_line(&table);
    table_add(&table, "%s", row ? show_count(number).text : "row");
    add_combination(&table, axes, row);
    add_outcome(&table, row, repeated);
    for (size_t i = 0; i < COUNT_OF(figure_columns); i++)
      if (shown[i])
        add_figure(&table, row, &figure_columns[i], repeated);
  }
  table_show(&table, out, json_array_size(axes) + 3);
}

/* `remarks` has the numbers of the rows under each thing that there is to say. */
static void remark(json_t *remarks, const char *text, size_t number) {
  if (!text || !text[0])
    return;
  if (!json_object_get(remarks, text))
    json_object_set_new(remarks, text, json_array());
  json_array_append_new(json_object_get(remarks, text), json_count(number));
}

static void show_remark(FILE *out, const char *label, const char *text, const json_t *numbers,
                        size_t rows) {
  char list[ROW_LIST_BYTES] = "";
  size_t count = json_array_size(numbers);
  size_t listed = 0;
  for (; listed < count && strlen(list) < sizeof list / 2; listed++)
    text_append(list, sizeof list, "%s %lld",
                listed      ? ","
                : count > 1 ? "rows"
                            : "row",
                json_integer_value(json_array_get(numbers, listed)));
  if (listed < count)
    text_append(list, sizeof list, " and %zu more", count - listed);
  table_remark(out, label, "%s: %s", count == rows && rows > 1 ? "every row" : list, text);
}

/* Also frees them. */
static void show_remarks(FILE *out, const char *label, json_t *remarks, size_t rows, size_t most) {
  const char *text = NULL;
  json_t *numbers = NULL;
  size_t count = 0;
  json_object_foreach(remarks, text, numbers) {
    if (count++ < most)
      show_remark(out, label, text, numbers, rows);
  }
  if (count > most)
    table_remark(out, label, "%zu more are in sweep.json", count - most);
  json_decref(remarks);
}

static void show_troubles(FILE *out, const json_t *rows) {
  json_t *errors = json_object();
  json_t *doubts = json_object();
  json_t *warnings = json_object();
  size_t count = json_array_size(rows);
  for (size_t number = 1; number <= count; number++) {
    const json_t *row = json_array_get(rows, number - 1);
    const json_t *warned = json_at(json_array_get(json_at(row, "runs"), 0), "warnings");
    remark(errors, json_text_at(row, "error"), number);
    if (json_count_at(row, "exit_code") == CODE_SUSPECT)
      remark(doubts,
             "a run completed, but left a host in doubt; `trainmem status` on its folder says why",
             number);
    if (json_is_true(json_at(row, "digests_differ")))
      remark(doubts,
             "digests differ between repeats. Expect that only under ssp or asp, or where the "
             "clock decides the length or the faults; runs.csv has each",
             number);
    for (size_t i = 0; i < json_array_size(warned); i++)
      remark(warnings, json_string_value(json_array_get(warned, i)), number);
  }
  show_remarks(out, "error", errors, count, SIZE_MAX);
  show_remarks(out, "doubt", doubts, count, SIZE_MAX);
  show_remarks(out, "warning", warnings, count, MOST_WARNINGS);
}

void sweep_summary(FILE *out, const json_t *sweep, const char *folder) {
  const json_t *rows = json_at(sweep, "rows");
  const char *status = json_text_at(sweep, "status");
  uint64_t repeat = json_count_at(sweep, "repeat");
  bool completed = strcmp(status, "completed") == 0;
  fprintf(out, "sweep %s: %zu of %" PRIu64 " runs\n\n",
          completed                        ? "completed"
          : strcmp(status, "stopped") == 0 ? "stopped"
                                           : "running, or killed",
          sweep_count_runs(sweep), repeat * json_array_size(rows));
  show_table(out, sweep);
  fputc('\n', out);
  if (repeat > 1)
    table_remark(out, "figures",
                 "medians of the runs that got to their end; spread is their range over that");
  show_troubles(out, rows);
  table_remark(out, "results", "sweep.csv, runs.csv and sweep.json in %s%s", folder,
               completed ? "" : "; the same command, with that as --out, carries on");
}
