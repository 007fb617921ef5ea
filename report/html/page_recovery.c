/* The part of a run's page that shows what became of its faults, and how long recovery took. */
#include "report/html/pages.h"

static const char *source_of_counts(const struct time_series *log) {
  return time_series_has_outcomes(log) ? "Provisional: as the counts would be if the run ended now."
                                       : "The injector follows every word that it corrupts.";
}

/* A result of version 0.1 has no classes. */
static bool has_classes(const json_t *result, const struct time_series *log) {
  return time_series_has_outcomes(log) ||
         (json_count_at(result, "faults.planned") > 0 && json_at(result, "faults.classes"));
}

static double count_in_class(const json_t *result, const struct time_series *log, int fault_class) {
  if (time_series_has_outcomes(log))
    return (double)log->classes[fault_class];
  return json_figure_at(json_at(result, "faults.classes"), fault_class_names[fault_class]);
}

void page_put_class_tiles(struct web_page *page, const json_t *result,
                          const struct time_series *log) {
  if (!has_classes(result, log))
    return;
  for (int i = 0; i < CLASS_COUNT; i++)
    page_number_tile(page, page_class_title(i).text, count_in_class(result, log, i), QUANTITY_COUNT,
                     BASIS_COUNTED, "");
}

static void put_classes(struct web_page *page, const json_t *result,
                        const struct time_series *log) {
  if (!has_classes(result, log))
    return;
  struct chart chart = {.name = {"fault-classes"},
                        .title = {"Fault classes"},
                        .caption =
                            phrase_format("%s CE is a corrected error, DUE a detected "
                                          "uncorrectable error, and SDC silent data corruption.",
                                          source_of_counts(log)),
                        .basis = BASIS_COUNTED,
                        .in_rows = true,
                        .y = {"Faults", .quantity = QUANTITY_COUNT},
                        .columns = {.x = "class", .y = "faults"}};
  for (int i = 0; i < CLASS_COUNT; i++)
    chart_add_bar(&chart, fault_class_names[i], count_in_class(result, log, i),
                  page_class_colour(fault_class_names[i]));
  page_chart(page, &chart);
}

static void put_outcomes(struct web_page *page, const json_t *result,
                         const struct time_series *log) {
  struct chart chart = {.name = {"fault-outcomes"},
                        .title = {"Fault outcomes"},
                        .caption = phrase_format("%s", source_of_counts(log)),
                        .basis = BASIS_COUNTED,
                        .in_rows = true,
                        .y = {"Faults", .quantity = QUANTITY_COUNT},
                        .columns = {.x = "outcome", .y = "faults"}};
  bool provisional = time_series_has_outcomes(log);
  if (!provisional && json_count_at(result, "faults.planned") == 0) {
    page_text(page, "No faults were injected.");
    return;
  }
  for (int i = 0; i < OUTCOME_COUNT; i++) {
    double stored = json_figure_at(json_at(result, "faults.outcomes"), outcome_names[i]);
    chart_add_bar(&chart, outcome_names[i], provisional ? (double)log->outcomes[i] : stored,
                  page_outcome_colour(outcome_names[i]));
  }
  if (!provisional && json_count_at(result, "faults.open"))
    chart_add_bar(&chart, "open", json_figure_at(result, "faults.open"), COLOUR_GREY);
  page_chart(page, &chart);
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
  put_classes(page, result, log);
  put_outcomes(page, result, log);
  put_times(page, used);
  put_phases(page, used);
  page_table(page, "Recovery times (measured)", true, columns, used);
  json_decref(used);
}
