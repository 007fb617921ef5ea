/* A sweep's page: each figure's median and spread along an axis, and a table of its rows. */
#include <math.h>

#include "base/numbers.h"
#include "base/text.h"
#include "report/html/pages.h"

/* A chart has a series for each combination of the other axes, and more go into further panels. */
enum {
  PANEL_SERIES = 6,
  MOST_PANELS = 4,
  MOST_AXES = 12,
  LOG_RATIO = 50,
  UNFOLDED_ROWS = 10,
  UNFOLDED_WARNINGS = 3
};

static const struct sweep_figure {
  const char *name, *path, *title;
  enum quantity quantity;
  enum basis basis;
  bool by_every_axis;
} figures[] = {
#define FIGURE(name) name, "figures." name ".median"
    {FIGURE("step_s"), "Step time", QUANTITY_SECONDS, BASIS_MEASURED, true},
    {FIGURE("sustained_gbps"), "Sustained bandwidth", QUANTITY_GBPS, BASIS_MEASURED, true},
    {FIGURE("ceiling_gbps"), "Ceiling", QUANTITY_GBPS, BASIS_MEASURED, false},
    {FIGURE("goodput"), "Goodput", QUANTITY_SHARE, BASIS_MEASURED, false},
    {FIGURE("wall_s"), "Wall time", QUANTITY_SECONDS, BASIS_MEASURED, false},
    {FIGURE("peak_rss_bytes"), "Peak memory", QUANTITY_BYTES, BASIS_MEASURED, false},
    {FIGURE("idle_fraction"), "Pipeline idle", QUANTITY_SHARE, BASIS_MEASURED, false},
    {FIGURE("hit_rate"), "Cache hits", QUANTITY_SHARE, BASIS_COUNTED, false},
    {FIGURE("protocol_messages"), "Protocol messages", QUANTITY_COUNT, BASIS_COUNTED, false},
    {FIGURE("message_bytes"), "Message payload", QUANTITY_BYTES, BASIS_COUNTED, false},
    {FIGURE("recovery_s"), "Recovery time", QUANTITY_SECONDS, BASIS_MEASURED, false},
    {FIGURE("loss"), "Last loss", QUANTITY_NUMBER, BASIS_MEASURED, false}};

/* The rows, as seen along one axis. */
struct sweep_view {
  const char *key;
  const json_t *values;
  bool numeric;
  struct axis axis;
  json_t *series; /* by the other axes' values, and then by this one's: a row */
};

static const char *text_of(const json_t *value) {
  return json_is_string(value) ? json_string_value(value) : "";
}

/* NaN unless it is a quantity of that kind. */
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

/* An axis is numeric if its values rise or fall throughout, so that a line can join them. */
static bool try_quantity(struct sweep_view *view, enum quantity quantity) {
  size_t count = json_array_size(view->values);
  double first = number_of(text_of(json_array_get(view->values, 0)), quantity);
  double last = first;
  double direction = 0;
  for (size_t i = 1; i < count; i++) {
    double next = number_of(text_of(json_array_get(view->values, i)), quantity);
    direction = i == 1 ? next - last : direction;
    if (!((next - last) * direction > 0))
      return false;
    last = next;
  }
  view->axis = (struct axis){view->key, quantity, .floating = true, .tight = true,
                             .log = fmin(first, last) > 0 && fmax(first / last, last / first) >= 8};
  return count > 2;
}

static void describe_values(char *out, size_t size, const json_t *row, const char *except) {
  const char *key = NULL;
  json_t *value = NULL;
  out[0] = '\0';
  json_object_foreach(json_at(row, "values"), key, value) {
    if (strcmp(key, except) != 0)
      text_append(out, size, "%s%s=%s", out[0] ? " " : "", key, text_of(value));
  }
}

static struct sweep_view view_along(const json_t *sweep, const json_t *axis) {
  struct sweep_view view = {json_text_at(axis, "key"), json_at(axis, "values"),
                            .series = json_object()};
  const json_t *rows = json_at(sweep, "rows");
  view.numeric = try_quantity(&view, QUANTITY_NUMBER) || try_quantity(&view, QUANTITY_SECONDS) ||
                 try_quantity(&view, QUANTITY_BINARY_BYTES);
  for (size_t i = 0; i < json_array_size(rows); i++) {
    json_t *row = json_array_get(rows, i);
    char others[4096];
    describe_values(others, sizeof others, row, view.key);
    if (!json_object_get(view.series, others))
      json_object_set_new(view.series, others, json_object());
    json_object_set(json_object_get(view.series, others),
                    text_of(json_object_get(json_at(row, "values"), view.key)), row);
  }
  return view;
}

static bool is_completed(const json_t *row) {
  return strcmp(json_text_at(row, "status"), "completed") == 0;
}

/* The rows behind a panel, by its series and then by the axis's values. */
struct panel {
  const json_t *series[PANEL_SERIES];
  size_t count;
};

/* Says at a row's end what did not complete there, and returns how many of the series did not. */
static size_t note_statuses(struct chart_row *place, const struct panel *panel, const char *value) {
  const char *status = NULL;
  size_t count = 0;
  for (size_t i = 0; i < panel->count; i++) {
    const json_t *row = json_object_get(panel->series[i], value);
    const char *own = json_text_at(row, "status");
    if (row && !is_completed(row)) {
      status = !status || strcmp(status, own) == 0 ? own : "incomplete";
      count++;
    }
  }
  if (place && count > 0 && count < panel->count)
    text_format(place->note, sizeof place->note, "%zu ", count);
  if (place && count > 0)
    text_append(place->note, sizeof place->note, "%s", status);
  return count;
}

static void end_panel(struct chart *chart, const struct sweep_view *view,
                      const struct panel *panel) {
  size_t incomplete = 0;
  for (size_t i = 0; i < json_array_size(view->values); i++)
    incomplete += note_statuses(i < chart->row_count ? &chart->rows[i] : NULL, panel,
                                text_of(json_array_get(view->values, i)));
  if (incomplete)
    text_append(chart->caption, sizeof chart->caption,
                " Rows here that did not complete, for which see the tables: %zu.", incomplete);
}

static void add_series(struct chart *chart, const struct sweep_view *view, const char *figure,
                       const char *name, const json_t *rows) {
  struct chart_series *series =
      chart_add_series(chart, name[0] ? name : "median, least and most",
                       view->numeric ? STROKE_MARKERS : STROKE_DOT, (enum ink)chart->series_count);
  for (size_t i = 0; i < json_array_size(view->values); i++) {
    const char *value = text_of(json_array_get(view->values, i));
    const json_t *row = json_object_get(rows, value);
    const json_t *spread = json_at(json_at(row, "figures"), figure);
    double at = view->numeric          ? number_of(value, view->axis.quantity)
                : i < chart->row_count ? (double)i
                                       : NAN;
    struct chart_point point =
        chart_ranged(at, json_figure_at(spread, "median"), json_figure_at(spread, "min"),
                     json_figure_at(spread, "max"));
    point.extra = json_figure_at(spread, "count");
    chart_add(chart, series, point);
  }
}

static void begin_panel(struct chart *chart, const struct sweep_view *view,
                        const struct sweep_figure *figure, size_t panel) {
  *chart = (struct chart){.basis = figure->basis,
                          .in_rows = !view->numeric,
                          .x = view->axis,
                          .y = {figure->title, .quantity = figure->quantity},
                          .columns = {NULL, view->key, figure->name, "min", "max", "runs"}};
  text_format(chart->name, sizeof chart->name, "%s-by-%.60s", figure->name, view->key);
  text_format(chart->title, sizeof chart->title, "%s by %s", figure->title, view->key);
  text_format(chart->row_title, sizeof chart->row_title, "%s", view->key);
  text_format(chart->caption, sizeof chart->caption,
              "The median of a row's runs, with whiskers to the least and the most.");
  if (panel > 0) {
    text_append(chart->name, sizeof chart->name, "-%zu", panel + 1);
    text_append(chart->title, sizeof chart->title, ", part %zu", panel + 1);
  }
  size_t count = json_array_size(view->values);
  for (size_t i = 0; i < count && (!view->numeric || count <= SCALE_TICKS); i++) {
    const char *value = text_of(json_array_get(view->values, i));
    chart_add_row(chart, value, "");
    if (view->numeric)
      chart->rows[i].at = number_of(value, view->axis.quantity);
  }
}

static bool has_figure(json_t *rows, const struct sweep_figure *figure) {
  const char *value = NULL;
  json_t *row = NULL;
  json_object_foreach(rows, value, row) {
    if (json_is_number(json_at(row, figure->path)))
      return true;
  }
  return false;
}

static void put_panels(struct web_page *page, const struct sweep_view *view,
                       const struct sweep_figure *figure, bool log) {
  void *at = json_object_iter(view->series);
  for (size_t number = 0; at && number < MOST_PANELS; number++) {
    struct chart chart;
    struct panel panel = {0};
    begin_panel(&chart, view, figure, number);
    chart.y.log = log;
    for (; at && panel.count < PANEL_SERIES; at = json_object_iter_next(view->series, at)) {
      json_t *rows = json_object_iter_value(at);
      if (!has_figure(rows, figure))
        continue;
      panel.series[panel.count++] = rows;
      add_series(&chart, view, figure->name, json_object_iter_key(at), rows);
    }
    end_panel(&chart, view, &panel);
    if (at && number + 1 == MOST_PANELS)
      text_append(chart.caption, sizeof chart.caption,
                  " Further combinations of the other axes are not drawn.");
    page_chart(page, &chart);
  }
}

/* One that is 0 or unavailable in every row is left to the table. */
static void put_figure(struct web_page *page, const json_t *rows, const struct sweep_view *view,
                       const struct sweep_figure *figure) {
  double least = INFINITY;
  double most = 0;
  for (size_t i = 0; i < json_array_size(rows); i++) {
    const json_t *spread = json_at(json_at(json_array_get(rows, i), "figures"), figure->name);
    least = fmin(least, json_figure_at(spread, "min"));
    most = fmax(most, json_figure_at(spread, "max"));
  }
  if (most > 0)
    put_panels(page, view, figure, least > 0 && most > LOG_RATIO * least);
}

static double merit_of(const struct sweep_view *view) {
  return (double)json_array_size(view->values) * (view->numeric ? 2.5 : 1);
}

static void put_figures(struct web_page *page, const json_t *sweep) {
  const json_t *axes = json_at(sweep, "axes");
  json_t *lone = json_pack("{ss s[s]}", "key", "scenario", "values", "");
  struct sweep_view views[MOST_AXES];
  size_t count = max_u64(1, min_u64(json_array_size(axes), MOST_AXES));
  size_t best = 0;
  for (size_t i = 0; i < count; i++) {
    views[i] = view_along(sweep, json_array_size(axes) ? json_array_get(axes, i) : lone);
    best = merit_of(&views[i]) > merit_of(&views[best]) ? i : best;
  }
  for (const struct sweep_figure *figure = figures; figure < figures + COUNT_OF(figures); figure++)
    for (size_t i = 0; i < count; i++)
      if (i == best || figure->by_every_axis)
        put_figure(page, json_at(sweep, "rows"), &views[i], figure);
  for (size_t i = 0; i < count; i++)
    json_decref(views[i].series);
  json_decref(lone);
}

/* With `troubled`, only those that were refused, or ended otherwise than with exit code 0. */
static json_t *labelled_rows(const json_t *sweep, bool troubled) {
  json_t *list = json_array();
  size_t i = 0;
  json_t *row = NULL;
  json_array_foreach(json_at(sweep, "rows"), i, row) {
    char values[1024];
    bool pending = strcmp(json_text_at(row, "status"), "pending") == 0;
    if (troubled && (pending || (is_completed(row) && !json_count_at(row, "exit_code"))))
      continue;
    describe_values(values, sizeof values, row, "");
    json_t *labelled = json_pack("{so}", "label", json_text(values));
    json_object_update_missing(labelled, row);
    json_array_append_new(list, labelled);
  }
  return list;
}

static void put_table(struct web_page *page, const json_t *rows) {
  enum { LEADING = 3 };
  struct page_column columns[LEADING + COUNT_OF(figures) + 2] = {
      {"Row", "label", QUANTITY_TEXT},
      {"Status", "status", QUANTITY_TEXT},
      {"Runs", "figures.step_s.count", QUANTITY_COUNT}};
  for (size_t i = 0; i < COUNT_OF(figures); i++)
    columns[LEADING + i] =
        (struct page_column){figures[i].title, figures[i].path, figures[i].quantity};
  columns[LEADING + COUNT_OF(figures)] = (struct page_column){"Digest", "digest", QUANTITY_TEXT};
  page_table(page, "Medians (hits and messages counted, the rest measured)", true, columns, rows);
}

static void put_verdict(struct web_page *page, const json_t *sweep, size_t troubled) {
  const json_t *rows = json_at(sweep, "rows");
  json_t *counts = json_object();
  const char *status = NULL;
  json_t *count = NULL;
  char text[512];
  for (size_t i = 0; i < json_array_size(rows); i++) {
    status = json_text_at(json_array_get(rows, i), "status");
    json_object_set_new(counts, status,
                        json_integer(json_integer_value(json_object_get(counts, status)) + 1));
  }
  text_format(text, sizeof text, "Rows: %zu in all", json_array_size(rows));
  json_object_foreach(counts, status, count) {
    text_append(text, sizeof text, ", %lld %s", json_integer_value(count), status);
  }
  text_append(text, sizeof text, ". Runs planned for each: %s.",
              quantity_show(json_figure_at(sweep, "repeat"), QUANTITY_COUNT).text);
  json_decref(counts);
  page_verdict(page, is_completed(sweep) && !troubled ? TONE_GOOD : TONE_DOUBTFUL,
               json_text_at(sweep, "status"), text);
}

/* Each that a row's first run gave, once, with the first row that had it. */
static void put_warnings(struct web_page *page, const json_t *rows) {
  static const struct page_column columns[] = {{"First in", "label", QUANTITY_TEXT},
                                               {"Rows", "rows", QUANTITY_COUNT},
                                               {"Warning", "text", QUANTITY_TEXT},
                                               {0}};
  json_t *list = json_array();
  json_t *seen = json_object();
  for (size_t i = 0; i < json_array_size(rows); i++) {
    const json_t *row = json_array_get(rows, i);
    const json_t *warnings = json_at(json_array_get(json_at(row, "runs"), 0), "warnings");
    size_t count = json_array_size(warnings);
    for (size_t j = 0; j < count + json_is_true(json_at(row, "digests_differ")); j++) {
      const char *text =
          j < count ? text_of(json_array_get(warnings, j)) : "digests differ between repeats";
      json_t *entry = json_object_get(seen, text);
      if (!entry) {
        entry = json_pack("{sO? ss}", "label", json_at(row, "label"), "text", text);
        json_object_set(seen, text, entry);
        json_array_append_new(list, entry);
      }
      json_put(entry, "rows", json_count(json_count_at(entry, "rows") + 1));
    }
  }
  page_table(page, "Warnings", json_array_size(list) <= UNFOLDED_WARNINGS, columns, list);
  json_decref(seen);
  json_decref(list);
}

void page_of_sweep(struct web_page *page, const json_t *sweep) {
  static const struct page_column columns[] = {{"Row", "label", QUANTITY_TEXT},
                                               {"Status", "status", QUANTITY_TEXT},
                                               {"Exit code", "exit_code", QUANTITY_TEXT},
                                               {"Error", "error", QUANTITY_TEXT},
                                               {0}};
  json_t *troubled = labelled_rows(sweep, true);
  json_t *all = labelled_rows(sweep, false);
  put_verdict(page, sweep, json_array_size(troubled));
  page_put_troubles(page, sweep);
  page_table(page, "Rows that were refused, or did not end well",
             json_array_size(troubled) <= UNFOLDED_ROWS, columns, troubled);
  put_warnings(page, all);
  page_heading(page, "Figures by axis");
  put_figures(page, sweep);
  page_heading(page, "Rows");
  put_table(page, all);
  json_decref(troubled);
  json_decref(all);
}
