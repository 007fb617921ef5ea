/* The part of a run's page that shows bandwidth and loss over time, and a timeline of one pipeline
 * step. */
#include <inttypes.h>
#include <math.h>

#include "base/numbers.h"
#include "report/export/chrome_trace.h"
#include "report/html/pages.h"

/* A peak over FAR_CEILING times the fastest step is left off the axis, as it would flatten the
 * line. */
enum { FAR_CEILING = 2, MAX_STAGES = 32, MAX_SPANS = 4096 };

static void add_event_track(struct chart *chart, const struct downsample *marks, const char *name,
                            const char *legend, enum chart_colour colour, bool guides) {
  if (marks->count == 0)
    return;
  struct chart_series *series = chart_add_downsampled(chart, name, STYLE_EVENTS, colour, marks);
  series->legend = legend;
  series->guides = guides;
}

static void add_event_tracks(struct chart *chart, const struct time_series *log) {
  static const char *const incidents[INCIDENT_COUNT] = {
      "silent", "unexpected", "rank lost", "alarm", "new trial", "checkpoint", "resume"};
  for (int kind = 0; kind < FAULT_KINDS; kind++)
    add_event_track(chart, &log->faults[kind], fault_kind_names[kind], "fault", COLOUR_RED, false);
  for (int rung = 0; rung < RUNG_COUNT; rung++)
    add_event_track(chart, &log->repairs[rung], rung_names[rung], "recovery", COLOUR_GREEN,
                    rung != RUNG_CORRECT);
  for (int i = 0; i < INCIDENT_RESTART; i++)
    add_event_track(chart, &log->incidents[i], incidents[i], "trouble", COLOUR_BLACK, false);
  for (int i = INCIDENT_RESTART; i < INCIDENT_COUNT; i++)
    add_event_track(chart, &log->incidents[i], incidents[i], "event", COLOUR_GREY, false);
}

static void explain_downsample(struct chart *chart, const struct downsample *downsample) {
  if (downsample->width > 0)
    phrase_append(&chart->caption,
                  " It is downsampled to %zu points: the line is their mean, and the band reaches "
                  "the lowest step and the highest.",
                  downsample->count);
}

static void put_bandwidth(struct web_page *page, const json_t *result,
                          const struct time_series *log) {
  struct chart chart = {
      .name = {"bandwidth"},
      .title = {"Bandwidth over time"},
      .caption = {"Each step's memory traffic over the time since the previous step ended, so "
                  "stalls and downtime show as dips. The peak was measured on this machine, with "
                  "the same mix of reads and writes."},
      .basis = BASIS_MEASURED,
      .wide = true,
      .x = {"Time", .quantity = QUANTITY_SECONDS, .tight = true},
      .y = {"Bandwidth", .quantity = QUANTITY_GBPS},
      .columns = {"from_s", "to_s", "gbps", "low_gbps", "high_gbps", "count"}};
  if (log->useful.count == 0) {
    page_text(page, "No step has been logged, so there is no bandwidth to show.");
    return;
  }
  chart_add_downsampled(&chart, "useful", STYLE_STAIRS, COLOUR_BLUE, &log->useful);
  chart_add_downsampled(&chart, "rolled back", STYLE_STAIRS, COLOUR_ORANGE, &log->rolled_back);
  chart_add_single(&chart, "sustained", STYLE_HLINE, COLOUR_PURPLE, NAN,
                   json_figure_at(result, "bandwidth.sustained_gbps"));
  double peak = json_figure_at(result, "bandwidth.ceiling_gbps");
  struct chart_series *line =
      chart_add_single(&chart, "ceiling", STYLE_HLINE, COLOUR_BLACK, NAN, peak);
  line->legend = "measured peak";
  line->off_scale = peak > FAR_CEILING * downsample_bounds(&log->useful).high;
  add_event_tracks(&chart, log);
  if (json_at(result, "time.memtest"))
    phrase_append(&chart.caption, " The memory test's time is left out.");
  explain_downsample(&chart, &log->useful);
  if (log->suppressed_events > 0)
    phrase_append(&chart.caption,
                  " %s events were not logged during an error storm, and have no mark.",
                  quantity_show(log->suppressed_events, QUANTITY_COUNT).text);
  page_chart(page, &chart);
}

static void put_loss(struct web_page *page, const struct time_series *log) {
  struct chart chart = {
      .name = {"loss"},
      .title = {"Loss"},
      .caption = {"The loss of each step that was not rolled back, before its update."},
      .basis = BASIS_MEASURED,
      .wide = true,
      .x = {"Step", .quantity = QUANTITY_COUNT, .omits_zero = true, .tight = true},
      .y = {"Loss (nats per token)", .omits_zero = true},
      .columns = {"from_step", "to_step", "loss", "low", "high", "count"}};
  struct downsample_bin all = downsample_bounds(&log->loss);
  chart.y.log = all.low > 0 && all.high > 100 * all.low;
  chart_add_downsampled(&chart, "training loss", STYLE_LINE, COLOUR_BLUE, &log->loss);
  explain_downsample(&chart, &log->loss);
  if (log->steps_without_loss)
    phrase_append(&chart.caption, " It was not finite in %s of %s steps, which are not drawn.",
                  show_count(log->steps_without_loss).text, show_count(log->kept_steps).text);
  page_chart(page, &chart);
}

/* Adds a row for a pipeline stage, with at most `most` of its operations. Returns whether all
 * fitted. */
static bool add_stage(struct chart *chart, const json_t *stage, double origin_us, size_t most) {
  static const char *const kinds[] = {"forward", "backward", "input gradient", "weight gradient",
                                      NULL};
  static const enum chart_colour colours[] = {COLOUR_BLUE, COLOUR_ORANGE, COLOUR_PURPLE,
                                              COLOUR_SKY};
  const json_t *operations = json_at(stage, "operations");
  for (size_t i = chart->series_count; kinds[i]; i++)
    chart_add_series(chart, kinds[i], STYLE_SPAN, colours[i]);
  double row = chart_add_row(chart, phrase_from_json(stage, "stage {stage}").text,
                             json_array_size(operations) ? "" : "n/a");
  for (size_t i = 0; i < min_u64(most, json_array_size(operations)); i++) {
    const json_t *operation = json_array_get(operations, i);
    int kind = text_find(kinds, json_text_at(operation, "name"));
    double start_us = json_figure_at(operation, "ts") - origin_us;
    double end_us = start_us + json_figure_at(operation, "dur");
    if (kind >= 0)
      chart_add(&chart->series[kind],
                chart_ranged(row, json_figure_at(operation, "args.microbatch"), start_us / 1e6,
                             end_us / 1e6, json_figure_at(operation, "args.chunk")));
  }
  return json_array_size(operations) <= most;
}

static void put_timeline(struct web_page *page, const json_t *result, const json_t *timeline) {
  struct chart chart = {
      .name = {"pipeline"},
      .title = {"Pipeline timeline"},
      .basis = BASIS_MEASURED,
      .wide = true,
      .y = {"Time within the step", .quantity = QUANTITY_SECONDS, .tight = true},
      .columns = {
          .x = "stage", .y = "microbatch", .low = "start_s", .high = "end_s", .extra = "chunk"}};
  const json_t *stages = json_at(timeline, "stages");
  size_t count = json_array_size(stages);
  size_t shown = min_u64(count, MAX_STAGES);
  bool whole = shown >= json_count_at(result, "pipeline.stages");
  for (size_t i = 0; i < shown; i++) {
    size_t stage = i == 0 ? 0 : i * (count - 1) / (shown - 1); /* spread evenly */
    if (!add_stage(&chart, json_array_get(stages, stage), json_figure_at(timeline, "start_us"),
                   MAX_SPANS / shown))
      whole = false;
  }
  chart.caption =
      phrase_from_json(timeline, "Step {step} on the first replica, numbered by microbatch.");
  if (wording_bubble(result).text[0])
    phrase_append(&chart.caption, " Over the whole run: %s.", wording_bubble(result).text);
  if (!whole)
    phrase_append(&chart.caption, " Some stages or later operations are left out.");
  if (!page_chart(page, &chart))
    page_text(page, "No step's pipeline timeline was recorded.");
}

void page_put_time_series(struct web_page *page, const char *folder, const json_t *result,
                          const struct time_series *log) {
  json_t *timeline = trace_timeline(folder, result);
  page_heading(page, "The run over time");
  if (log->damaged_steps)
    page_text(page, "Lines of steps.jsonl that are damaged, and left out: %" PRIu64 ".",
              log->damaged_steps);
  put_bandwidth(page, result, log);
  put_loss(page, log);
  put_timeline(page, result, timeline);
  json_decref(timeline);
}
