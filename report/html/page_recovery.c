/* The part of a run's page that shows what became of its faults, and how long recovery took. */
#include "report/html/pages.h"

/* Charts the counts of faults by `key`, which is "classes" or "outcomes". */
static void put_counts(struct web_page *page, const json_t *result, const char *key,
                       const char *column, const char *caption) {
  struct chart chart = {.name = phrase_format("fault-%s", key),
                        .title = phrase_format("Fault %s", key),
                        .caption = phrase_format("%s", caption),
                        .basis = BASIS_COUNTED,
                        .in_rows = true,
                        .y = {"Faults", .quantity = QUANTITY_COUNT},
                        .columns = {.x = column, .y = "faults"}};
  json_t *counts = json_copy(json_at(json_at(result, "faults"), key));
  if (strcmp(key, "outcomes") == 0 && json_count_at(result, "faults.open"))
    json_object_set(counts, "open", json_at(result, "faults.open"));
  page_put_bars(page, &chart, counts);
  json_decref(counts);
}

static void put_times(struct web_page *page, const json_t *rungs) {
  struct chart chart = {
      .name = {"recovery-time"},
      .title = {"Recovery time by method"},
      .caption = {"From detection until the interrupted work is done, on the slowest rank. At the "
                  "right is how often the method was used."},
      .basis = BASIS_MEASURED,
      .in_rows = true,
      .y = {"Recovery time", .quantity = QUANTITY_SECONDS, .log = true},
      .columns = {.x = "rung", .y = "p50_s", .low = "from_s", .high = "max_s", .extra = "count"}};
  struct chart_series *series =
      chart_add_series(&chart, "median, and up to the longest", STYLE_DOT, COLOUR_GREEN);
  for (size_t i = 0; i < json_array_size(rungs); i++) {
    const json_t *rung = json_array_get(rungs, i);
    double median = json_figure_at(rung, "p50_s");
    struct phrase note = phrase_from_json(rung, "×{count:count}");
    struct chart_point point =
        chart_ranged(chart_add_row(&chart, json_text_at(rung, "rung"), note.text), median, median,
                     json_figure_at(rung, "max_s"));
    point.extra = json_figure_at(rung, "count");
    chart_add(&chart, series, point);
  }
  page_chart(page, &chart);
}

static void put_phases(struct web_page *page, const json_t *rungs) {
  struct chart chart = {.name = {"recovery-phases"},
                        .title = {"Recovery time by phase"},
                        .caption = {"At the right is the mean time of all the phases together."},
                        .basis = BASIS_MEASURED,
                        .in_rows = true,
                        .y = {"Share of the mean recovery", .quantity = QUANTITY_SHARE},
                        .columns = {.x = "rung", .y = "share", .extra = "mean_s"}};
  for (int phase = 0; phase < PHASE_COUNT; phase++)
    chart_add_series(&chart, phase_names[phase], STYLE_BAR, (enum chart_colour)phase);
  for (size_t i = 0; i < json_array_size(rungs); i++) {
    const json_t *rung = json_array_get(rungs, i);
    double total = 0;
    for (int phase = 0; phase < PHASE_COUNT; phase++)
      total += json_figure_at(json_at(rung, "phases"), phase_names[phase]);
    double row = chart_add_row(&chart, json_text_at(rung, "rung"),
                               quantity_show(total, QUANTITY_SECONDS).text);
    for (int phase = 0; phase < PHASE_COUNT; phase++) {
      double seconds = json_figure_at(json_at(rung, "phases"), phase_names[phase]);
      struct chart_point point = chart_point(row, seconds / total);
      point.extra = seconds;
      chart_add(&chart, &chart.series[phase], point);
    }
  }
  page_chart(page, &chart);
}

void page_put_recovery(struct web_page *page, const json_t *result, const struct time_series *log) {
  static const struct page_column columns[] = {{"Method", "rung", QUANTITY_TEXT},
                                               {"Count", "count", QUANTITY_COUNT},
                                               {"Median", "p50_s", QUANTITY_SECONDS},
                                               {"p99", "p99_s", QUANTITY_SECONDS},
                                               {"Max", "max_s", QUANTITY_SECONDS},
                                               {"Mean detect", "phases.detect", QUANTITY_SECONDS},
                                               {"agree", "phases.agree", QUANTITY_SECONDS},
                                               {"fetch", "phases.fetch", QUANTITY_SECONDS},
                                               {"verify", "phases.verify", QUANTITY_SECONDS},
                                               {"replay", "phases.replay", QUANTITY_SECONDS},
                                               {0}};
  json_t *used = json_array();
  for (int i = 0; i < RUNG_COUNT; i++) {
    json_t *rung = json_at(json_at(result, "recovery"), rung_names[i]);
    if (json_count_at(rung, "count") == 0)
      continue;
    rung = json_copy(rung);
    json_put(rung, "rung", json_text(rung_names[i]));
    json_array_append_new(used, rung);
  }
  page_heading(page, "Faults and recovery");
  if (json_count_at(result, "faults.planned") > 0) {
    put_counts(page, result, "classes", "class",
               "CE is a corrected error, DUE a detected uncorrectable error, and SDC silent data "
               "corruption.");
    put_counts(page, result, "outcomes", "outcome",
               "The injector follows every word that it corrupts.");
  } else {
    page_text(page, "No faults were injected.");
  }
  if (log->from_journal && log->fault_count > 0)
    page_text(page,
              "These counts are provisional: they are as they would be if the run ended now.");
  put_times(page, used);
  put_phases(page, used);
  page_table(page, "Recovery times (measured)", true, columns, used);
  json_decref(used);
}
