/* The page of a sweep: charts of each figure's median and spread along the swept keys, or axes, and
 * a table of the rows. */
#include <math.h>

#include "base/numbers.h"
#include "report/export/sweep_result.h"
#include "report/html/pages.h"

enum {
  PANEL_SERIES = 6, /* a chart with more series than this is split into several panels */
  MAX_PANELS = 4,
  MAX_AXES = 12,
  LOG_RATIO = 50, /* a figure that varies by more than this factor gets a log scale */
  UNFOLDED_ROWS = 10,
  UNFOLDED_WARNINGS = 3
};

/* The rows, arranged along one axis. Each combination of the other axes is one series. */
struct sweep_view {
  const char *key;
  const json_t *values;
  struct axis axis; /* it has a title only if the values are numeric */
  json_t *series;   /* maps a series' name, and then this axis's value, to a row */
};

static const char *text_of(const json_t *value) {
  return json_is_string(value) ? json_string_value(value) : "";
}

/* Parses an axis value. Returns NaN unless it is a quantity of that kind. */
static double number_of(const char *text, enum quantity quantity) {
  struct error ignored;
  double number = NAN;
  uint64_t whole = 0;
  if (quantity == QUANTITY_NUMBER)
    return parse_number(text, &number, &ignored) ? number : NAN;
  if (quantity == QUANTITY_SECONDS)
    return parse_time(text, &whole, &ignored) ? (double)whole / 1e9 : NAN;
  return parse_size(text, &whole, &ignored) ? (double)whole : NAN;
}

static const char *value_at(const struct sweep_view *view, size_t index) {
  return text_of(json_array_get(view->values, index));
}

/* An axis is numeric if its values rise or fall throughout, so that a line can join them. */
static void try_quantity(struct sweep_view *view, enum quantity quantity) {
  size_t count = json_array_size(view->values);
  double first = number_of(value_at(view, 0), quantity);
  double last = number_of(value_at(view, count - 1), quantity);
  for (size_t i = 1; i < count; i++) {
    double change =
        number_of(value_at(view, i), quantity) - number_of(value_at(view, i - 1), quantity);
    if (!(change * (last - first) > 0))
      return;
  }
  bool log = fmin(first, last) > 0 && fmax(first / last, last / first) >= 8;
  if (count > 2 && !view->axis.title)
    view->axis = (struct axis){view->key, quantity, .log = log, .omits_zero = true, .tight = true};
}

/* Lists a row's values as KEY=VALUE, without the key `except`. */
static struct phrase describe_values(const json_t *row, const char *except) {
  struct phrase text = {""};
  const char *key = NULL;
  json_t *value = NULL;
  json_object_foreach(json_at(row, "values"), key, value) {
    if (strcmp(key, except) != 0)
      phrase_append(&text, "%s%s=%s", text.text[0] ? " " : "", key, text_of(value));
  }
  return text;
}

static struct sweep_view view_along(const json_t *sweep, const json_t *axis) {
  struct sweep_view view = {json_text_at(axis, "key"), json_at(axis, "values"),
                            .series = json_object()};
  const json_t *rows = json_at(sweep, "rows");
  try_quantity(&view, QUANTITY_NUMBER);
  try_quantity(&view, QUANTITY_SECONDS);
  try_quantity(&view, QUANTITY_BINARY_BYTES);
  for (size_t i = 0; i < json_array_size(rows); i++) {
    json_t *row = json_array_get(rows, i);
    struct phrase others = describe_values(row, view.key);
    if (!json_object_get(view.series, others.text))
      json_object_set_new(view.series, others.text, json_object());
    json_object_set(json_object_get(view.series, others.text),
                    text_of(json_object_get(json_at(row, "values"), view.key)), row);
  }
  return view;
}

static bool is_completed(const json_t *row) {
  return result_status(row) == RESULT_COMPLETED;
}

/* Says beside each axis value how many of its rows did not complete, and in the caption how many in
 * all. `panel` lists the chart's series, each of which maps the axis's values to rows. */
static void note_statuses(struct chart *chart, const struct sweep_view *view,
                          const json_t *const *panel) {
  size_t incomplete = 0;
  for (size_t i = 0; i < json_array_size(view->values); i++) {
    const char *status = NULL;
    size_t count = 0;
    for (size_t series = 0; series < chart->series_count; series++) {
      const json_t *row = json_object_get(panel[series], value_at(view, i));
      const char *own = json_text_at(row, "status");
      if (row && !is_completed(row)) {
        status = !status || strcmp(status, own) == 0 ? own : "incomplete";
        count++;
      }
    }
    incomplete += count;
    if (count > 0 && i < chart->row_count)
      text_format(chart->rows[i].note, sizeof chart->rows[i].note, "%s%s",
                  count < chart->series_count ? phrase_format("%zu ", count).text : "", status);
  }
  if (incomplete)
    phrase_append(&chart->caption, " Rows that did not complete (see the tables): %zu.",
                  incomplete);
}

static void add_series(struct chart *chart, const struct sweep_view *view, const char *figure,
                       const char *name, const json_t *rows) {
  struct chart_series *series = chart_add_series(chart, name[0] ? name : "median, least and most",
                                                 view->axis.title ? STYLE_MARKERS : STYLE_DOT,
                                                 (enum chart_colour)chart->series_count);
  for (size_t i = 0; i < json_array_size(view->values); i++) {
    const json_t *row = json_object_get(rows, value_at(view, i));
    const json_t *spread = json_at(json_at(row, "figures"), figure);
    double at = i < chart->row_count ? (double)i : NAN;
    if (view->axis.title)
      at = number_of(value_at(view, i), view->axis.quantity);
    chart_add(series,
              chart_ranged(at, json_figure_at(spread, "median"), json_figure_at(spread, "min"),
                           json_figure_at(spread, "max"), json_figure_at(spread, "count")));
  }
}

static void begin_panel(struct chart *chart, const struct sweep_view *view,
                        const struct sweep_figure *figure, size_t panel) {
  *chart = (struct chart){
      .name = phrase_format("%s-by-%.60s", figure->name, view->key),
      .title = phrase_format("%s by %s", figure->title, view->key),
      .caption = {"The median of a row's runs, with whiskers to the minimum and the maximum."},
      .row_title = view->key,
      .basis = figure->basis,
      .x = view->axis,
      .y = {figure->title, .quantity = figure->quantity},
      .columns = {.x = view->key, .y = figure->name, .low = "min", .high = "max", .extra = "runs"}};
  if (panel > 0) {
    phrase_append(&chart->name, "-%zu", panel + 1);
    phrase_append(&chart->title, ", part %zu", panel + 1);
  }
  size_t count = json_array_size(view->values);
  for (size_t i = 0; i < count && (!view->axis.title || count <= SCALE_TICKS); i++) {
    chart_add_row(chart, value_at(view, i), "");
    if (view->axis.title)
      chart->rows[i].at = number_of(value_at(view, i), view->axis.quantity);
  }
}

static bool has_figure(json_t *rows, const struct sweep_figure *figure) {
  const char *value = NULL;
  json_t *row = NULL;
  json_object_foreach(rows, value, row) {
    if (json_is_number(json_at(json_at(json_at(row, "figures"), figure->name), "median")))
      return true;
  }
  return false;
}

/* A figure that is 0 or unavailable in every row gets no chart. */
static void put_figure(struct web_page *page, const json_t *sweep, const struct sweep_view *view,
                       const struct sweep_figure *figure) {
  double least = INFINITY;
  double most = 0;
  for (size_t i = 0; i < json_array_size(json_at(sweep, "rows")); i++) {
    const json_t *figures = json_at(json_array_get(json_at(sweep, "rows"), i), "figures");
    least = fmin(least, json_figure_at(json_at(figures, figure->name), "min"));
    most = fmax(most, json_figure_at(json_at(figures, figure->name), "max"));
  }
  void *at = most > 0 ? json_object_iter(view->series) : NULL;
  for (size_t number = 0; at && number < MAX_PANELS; number++) {
    struct chart chart;
    const json_t *panel[PANEL_SERIES] = {0};
    begin_panel(&chart, view, figure, number);
    chart.y.log = least > 0 && most > LOG_RATIO * least;
    for (; at && chart.series_count < PANEL_SERIES; at = json_object_iter_next(view->series, at)) {
      json_t *rows = json_object_iter_value(at);
      if (!has_figure(rows, figure))
        continue;
      panel[chart.series_count] = rows;
      add_series(&chart, view, figure->name, json_object_iter_key(at), rows);
    }
    note_statuses(&chart, view, panel);
    if (at && number + 1 == MAX_PANELS)
      phrase_append(&chart.caption, " Further combinations of the other axes are not drawn.");
    page_chart(page, &chart);
  }
}

/* Most figures are charted only along the axis with the highest merit. */
static double merit_of(const struct sweep_view *view) {
  return (double)json_array_size(view->values) * (view->axis.title ? 2.5 : 1);
}

static void put_figures(struct web_page *page, const json_t *sweep) {
  const json_t *axes = json_at(sweep, "axes");
  json_t *no_axis = json_pack("{ss s[s]}", "key", "scenario", "values", "");
  struct sweep_view views[MAX_AXES];
  size_t count = max_u64(1, min_u64(json_array_size(axes), MAX_AXES));
  size_t best = 0;
  for (size_t i = 0; i < count; i++) {
    views[i] = view_along(sweep, json_array_size(axes) ? json_array_get(axes, i) : no_axis);
    if (merit_of(&views[i]) > merit_of(&views[best]))
      best = i;
  }
  for (const struct sweep_figure *figure = sweep_figures; figure->name; figure++)
    for (size_t i = 0; i < count; i++)
      if (i == best || figure < sweep_figures + SWEEP_MAIN_FIGURES)
        put_figure(page, sweep, &views[i], figure);
  for (size_t i = 0; i < count; i++)
    json_decref(views[i].series);
  json_decref(no_axis);
}

static void put_table(struct web_page *page, const json_t *rows) {
  enum { LEADING = 3 };
  struct page_column columns[LEADING + SWEEP_FIGURE_COUNT + 2] = {
      {"Row", "label", QUANTITY_TEXT},
      {"Status", "status", QUANTITY_TEXT},
      {"Runs", "figures.step_s.count", QUANTITY_COUNT}};
  struct phrase paths[SWEEP_FIGURE_COUNT];
  for (size_t i = 0; i < SWEEP_FIGURE_COUNT; i++) {
    paths[i] = phrase_format("figures.%s.median", sweep_figures[i].name);
    columns[LEADING + i] =
        (struct page_column){sweep_figures[i].title, paths[i].text, sweep_figures[i].quantity};
  }
  columns[LEADING + SWEEP_FIGURE_COUNT] = (struct page_column){"Digest", "digest", QUANTITY_TEXT};
  page_table(page, "Medians (hits and messages counted, the rest measured)", true, columns, rows);
}

static void put_verdict(struct web_page *page, const json_t *sweep, size_t failed) {
  const json_t *rows = json_at(sweep, "rows");
  size_t counts[RESULT_STATUS_COUNT] = {0};
  for (size_t i = 0; i < json_array_size(rows); i++)
    counts[result_status(json_array_get(rows, i))]++;
  struct phrase text = phrase_format("Rows: %zu in all", json_array_size(rows));
  for (int status = 0; status < RESULT_STATUS_COUNT; status++)
    if (counts[status] > 0)
      phrase_append_item(&text, "%zu %s", counts[status], result_status_names[status]);
  phrase_append_json(&text, sweep, ". Runs planned for each: {repeat:count}.");
  page_verdict(page, is_completed(sweep) && !failed ? TONE_GOOD : TONE_DOUBTFUL,
               json_text_at(sweep, "status"), text.text);
}

/* Lists each distinct warning once, with the first row that has it. */
static void put_warnings(struct web_page *page, const json_t *sweep) {
  static const struct page_column columns[] = {{"First in", "row.label", QUANTITY_TEXT},
                                               {"Rows", "rows", QUANTITY_COUNT},
                                               {"Warning", "text", QUANTITY_TEXT},
                                               {0}};
  json_t *list = json_array();
  json_t *messages = sweep_collect_messages(sweep, SWEEP_SUSPICIONS);
  json_object_update_new(messages, sweep_collect_messages(sweep, SWEEP_WARNINGS));
  const char *text = NULL;
  json_t *numbers = NULL;
  json_object_foreach(messages, text, numbers) {
    size_t first = (size_t)json_integer_value(json_array_get(numbers, 0)) - 1;
    json_array_append_new(list, json_pack("{sO? so ss}", "row",
                                          json_array_get(json_at(sweep, "rows"), first), "rows",
                                          json_count(json_array_size(numbers)), "text", text));
  }
  page_table(page, "Warnings", json_array_size(list) <= UNFOLDED_WARNINGS, columns, list);
  json_decref(messages);
  json_decref(list);
}

void page_of_sweep(struct web_page *page, json_t *sweep) {
  static const struct page_column columns[] = {{"Row", "label", QUANTITY_TEXT},
                                               {"Status", "status", QUANTITY_TEXT},
                                               {"Exit code", "exit_code", QUANTITY_TEXT},
                                               {"Error", "error", QUANTITY_TEXT},
                                               {0}};
  const json_t *rows = json_at(sweep, "rows");
  json_t *failed = json_array();
  for (size_t i = 0; i < json_array_size(rows); i++) {
    json_t *row = json_array_get(rows, i);
    json_put(row, "label", json_text(describe_values(row, "").text));
    bool succeeded = is_completed(row) && !json_count_at(row, "exit_code");
    if (!succeeded && result_status(row) != RESULT_PENDING)
      json_array_append(failed, row);
  }
  put_verdict(page, sweep, json_array_size(failed));
  page_put_problems(page, sweep);
  page_table(page, "Rows that were refused or failed", json_array_size(failed) <= UNFOLDED_ROWS,
             columns, failed);
  put_warnings(page, sweep);
  page_heading(page, "Figures by swept key");
  put_figures(page, sweep);
  page_heading(page, "Rows");
  put_table(page, rows);
  json_decref(failed);
}
