/* A run's figures over time: bandwidth, loss and one step of the pipeline. */
#include <inttypes.h>
#include <math.h>

#include "base/numbers.h"
#include "base/text.h"
#include "report/html/pages.h"

/* A ceiling this many times the fastest step would flatten the line. */
enum { FAR_CEILING = 6, MOST_STAGES = 32, MOST_SPANS = 4096 };

static void add_lane(struct chart *chart, const struct downsample *marks, const char *name,
                     const char *legend, enum ink ink, bool guides) {
  if (marks->count == 0)
    return;
  struct chart_series *series = chart_add_series(chart, name, STROKE_LANE, ink);
  series->legend = legend;
  series->guides = guides;
  chart_add_thinned(chart, series, marks);
}

static void add_lanes(struct chart *chart, const struct history_log *log) {
  static const struct {
    const char *name, *legend;
    enum ink ink;
  } incidents[INCIDENT_COUNT] = {
      {"silent", "trouble", INK_BLACK},    {"unexpected", "trouble", INK_BLACK},
      {"rank lost", "trouble", INK_BLACK}, {"new trial", "event", INK_GREY},
      {"checkpoint", "event", INK_GREY},   {"resume", "event", INK_GREY}};
  for (int kind = 0; kind < HISTORY_FAULT_KINDS; kind++)
    add_lane(chart, &log->faults[kind], fault_kind_names[kind], "fault", INK_RED, false);
  for (int rung = 0; rung < RUNG_COUNT; rung++)
    add_lane(chart, &log->repairs[rung], rung_names[rung], "recovery", INK_GREEN,
             rung != RUNG_CORRECT);
  for (int i = 0; i < INCIDENT_COUNT; i++)
    add_lane(chart, &log->incidents[i], incidents[i].name, incidents[i].legend, incidents[i].ink,
             false);
}

static void add_level(struct chart *chart, const char *name, double gbps, enum ink ink) {
  if (isfinite(gbps))
    chart_add(chart, chart_add_series(chart, name, STROKE_LEVEL, ink), chart_point(NAN, gbps));
}

static void add_ceiling(struct chart *chart, const struct downsample *useful, double gbps) {
  double fastest = 0;
  for (size_t i = 0; i < useful->count; i++)
    fastest = fmax(fastest, useful->cells[i].high);
  add_level(chart, "ceiling", gbps, INK_BLACK);
  if (gbps > FAR_CEILING * fastest)
    chart->series[chart->series_count - 1].off_scale = true;
}

static void explain_downsample(struct chart *chart, const struct downsample *downsample) {
  if (downsample->width > 0)
    text_append(chart->caption, sizeof chart->caption,
                " It is thinned to %zu points: the line is their mean, and the band reaches "
                "the lowest step and the highest.",
                downsample->count);
}

void page_put_bandwidth(struct web_page *page, const json_t *result,
                        const struct history_log *log) {
  struct chart chart = {.basis = BASIS_MEASURED,
                        .wide = true,
                        .x = {"Time", .quantity = QUANTITY_SECONDS, .tight = true},
                        .y = {"Bandwidth", .quantity = QUANTITY_GBPS},
                        .columns = {"from_s", "to_s", "gbps", "low_gbps", "high_gbps", "count"}};
  chart_describe(
      &chart, "bandwidth", "Bandwidth over time",
      "Each step's useful bytes over the time since the last step ended, so stalls and "
      "outages show as dips. The ceiling is what plain kernels reach with the same mix.");
  if (log->useful.count == 0) {
    page_text(page, "No step has been logged, so there is no bandwidth to show.");
    return;
  }
  chart_add_thinned(&chart, chart_add_series(&chart, "useful", STROKE_STAIRS, INK_BLUE),
                    &log->useful);
  chart_add_thinned(&chart, chart_add_series(&chart, "rolled back", STROKE_STAIRS, INK_ORANGE),
                    &log->rolled_back);
  add_level(&chart, "sustained", log_series_sustained_gbps(log, result), INK_PURPLE);
  add_ceiling(&chart, &log->useful, json_figure_at(result, "bandwidth.ceiling_gbps"));
  add_lanes(&chart, log);
  explain_downsample(&chart, &log->useful);
  if (log->suppressed_events > 0)
    text_append(chart.caption, sizeof chart.caption,
                " %s events of a storm were not logged, and have no mark.",
                quantity_show(log->suppressed_events, QUANTITY_COUNT).text);
  page_chart(page, &chart);
}

void page_put_loss(struct web_page *page, const struct history_log *log) {
  struct chart chart = {.basis = BASIS_MEASURED,
                        .wide = true,
                        .x = {"Step", .quantity = QUANTITY_COUNT, .floating = true, .tight = true},
                        .y = {"Loss (nats a token)", .floating = true},
                        .columns = {"from_step", "to_step", "loss", "low", "high", "count"}};
  double low = INFINITY;
  double high = 0;
  for (size_t i = 0; i < log->loss.count; i++) {
    low = fmin(low, log->loss.cells[i].low);
    high = fmax(high, log->loss.cells[i].high);
  }
  chart.y.log = low > 0 && high > 100 * low;
  chart_describe(&chart, "loss", "Loss", "Of each kept step, before its update.");
  struct chart_series *series = chart_add_series(&chart, "training loss", STROKE_LINE, INK_BLUE);
  series->gap = 1;
  chart_add_thinned(&chart, series, &log->loss);
  explain_downsample(&chart, &log->loss);
  if (log->steps_without_loss)
    text_append(chart.caption, sizeof chart.caption,
                " It was not finite in %s of %s steps, which are not drawn.",
                show_count(log->steps_without_loss).text, show_count(log->kept_steps).text);
  page_chart(page, &chart);
}

/* Returns whether all of its operations fitted. */
static bool add_stage(struct chart *chart, const json_t *stage, size_t most) {
  static const char *const kinds[] = {"forward", "backward", "input gradient", "weight gradient",
                                      NULL};
  static const enum ink inks[] = {INK_BLUE, INK_ORANGE, INK_PURPLE, INK_SKY};
  const json_t *operations = json_at(stage, "operations");
  char label[48];
  for (size_t i = chart->series_count; kinds[i]; i++)
    chart_add_series(chart, kinds[i], STROKE_SPAN, inks[i]);
  text_format(label, sizeof label, "stage %" PRIu64, json_count_at(stage, "stage"));
  double row = chart_add_row(chart, label, json_array_size(operations) ? "" : "n/a");
  for (size_t i = 0; i < min_u64(most, json_array_size(operations)); i++) {
    const json_t *operation = json_array_get(operations, i);
    int kind = text_find(kinds, json_text_at(operation, "name"));
    struct chart_point point =
        chart_ranged(row, json_figure_at(operation, "microbatch"),
                     json_figure_at(operation, "start_s"), json_figure_at(operation, "end_s"));
    point.extra = json_figure_at(operation, "chunk");
    if (kind >= 0)
      chart_add(chart, &chart->series[kind], point);
  }
  return json_array_size(operations) <= most;
}

void page_put_timeline(struct web_page *page, const json_t *result, const json_t *timeline) {
  struct chart chart = {.basis = BASIS_MEASURED,
                        .in_rows = true,
                        .wide = true,
                        .y = {"Time within the step", .quantity = QUANTITY_SECONDS, .tight = true},
                        .columns = {NULL, "stage", "microbatch", "start_s", "end_s", "chunk"}};
  const json_t *stages = json_at(timeline, "stages");
  size_t count = json_array_size(stages);
  size_t shown = min_u64(count, MOST_STAGES);
  bool whole = shown >= json_count_at(result, "pipeline.stages");
  for (size_t i = 0; i < shown; i++)
    whole &= add_stage(&chart, json_array_get(stages, i ? i * (count - 1) / (shown - 1) : 0),
                       MOST_SPANS / shown);
  chart_describe(&chart, "pipeline", "Pipeline timeline", "");
  text_format(
      chart.caption, sizeof chart.caption,
      "Step %" PRIu64 " on the first replica, numbered by microbatch. Over the run, workers were "
      "idle for %s of the passes (measured), against %s for equal stages and free messages "
      "(modelled).%s",
      json_count_at(timeline, "step"),
      quantity_show(json_figure_at(result, "pipeline.measured_idle_fraction"), QUANTITY_SHARE).text,
      quantity_show(json_figure_at(result, "pipeline.idle_fraction"), QUANTITY_SHARE).text,
      whole ? "" : " Some stages or later operations are left out.");
  if (!page_chart(page, &chart))
    page_text(page, "No step's pipeline timeline was recorded.");
}
