/* The page of a run: its verdict, its headline figures, and where its time and memory went. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "report/export/result_status.h"
#include "report/export/trace.h"
#include "report/html/pages.h"

static void put_verdict(struct web_page *page, const json_t *result) {
  enum exit_code code = result_exit_code(result);
  struct phrase meaning = phrase_format("Exit code %u: %s.", code, wording_ending(result).text);
  bool diverged = json_is_false(json_at(result, "finite"));
  enum tone tone = TONE_BAD;
  if (code == CODE_OK && !diverged && !result_count_hosts(result).any_problem)
    tone = TONE_GOOD;
  else if (code == CODE_OK || code == CODE_SUSPECT || code == CODE_STOPPED ||
           result_is_running(result))
    tone = TONE_DOUBTFUL;
  if (result_is_running(result))
    meaning = phrase_format(
        "No exit code yet: the run is live. Totals may lag the logs by a few seconds.");
  else if (diverged && code != CODE_OK)
    phrase_append(&meaning, " The training diverged to NaN or infinity.");
  page_verdict(page, tone, json_text_at(result, "status"), meaning.text);
}

/* While a run is live, its step log is more up to date than its result. */
static void put_progress(struct web_page *page, const json_t *result,
                         const struct time_series *log) {
  bool from_log = result_is_running(result) && log->kept_steps > 0;
  double steps = from_log ? (double)log->last_step : json_figure_at(result, "steps_completed");
  double wall_s = from_log ? log->last_s : json_figure_at(result, "wall_s");
  double gbps = time_series_sustained_gbps(log, result);
  double share = gbps / json_figure_at(result, "bandwidth.ceiling_gbps");
  const char *of_steps = json_count_at(result, "scenario.steps") ? "of {scenario.steps:count}" : "";
  const char *launches = json_count_at(result, "launches") > 1 ? "over {launches} launches" : "";
  page_number_tile(page, "Steps", steps, QUANTITY_COUNT, BASIS_COUNTED,
                   phrase_from_json(result, of_steps).text);
  page_number_tile(page, "Wall time", wall_s, QUANTITY_SECONDS, BASIS_MEASURED,
                   phrase_from_json(result, launches).text);
  page_number_tile(page, "Sustained bandwidth", gbps, QUANTITY_GBPS, BASIS_MEASURED,
                   isfinite(share) ? phrase_format("%.3g%% of the peak", 100 * share).text : "");
}

/* Adds a tile for the measurement at `path`. `remark` is a template. */
static void put_tile(struct web_page *page, const char *label, const json_t *result,
                     const char *path, enum quantity quantity, const char *remark) {
  page_number_tile(page, label, json_figure_at(result, path), quantity, BASIS_MEASURED,
                   phrase_from_json(result, remark).text);
}

static void put_headlines(struct web_page *page, const json_t *result,
                          const struct time_series *log) {
  const char *digest = json_text_at(result, "digest");
  double faults = time_series_has_outcomes(log) ? (double)log->fault_count
                                                : json_figure_at(result, "faults.planned");
  put_progress(page, result, log);
  put_tile(page, "Goodput", result, "goodput", QUANTITY_SHARE, "time not lost to recovery");
  put_tile(page, "Median step time", result, "step_seconds.p50", QUANTITY_SECONDS,
           "p99 {step_seconds.p99:time}");
  if (isfinite(json_figure_at(result, "loss.first")))
    put_tile(page, "Final loss", result, "loss.last", QUANTITY_NUMBER, "from {loss.first:.4g}");
  page_number_tile(page, "Faults scheduled", faults, QUANTITY_COUNT, BASIS_COUNTED,
                   phrase_from_json(result, "errors not injected: {faults.unexpected:count}").text);
  page_put_class_tiles(page, result, log);
  put_tile(page, "Peak RSS of a rank", result, "memory.peak_rss_bytes", QUANTITY_BYTES,
           "planned {memory.planned_bytes:size}");
  if (json_count_at(result, "checkpoint.count"))
    put_tile(page, "Median checkpoint stall", result, "checkpoint.stall.p50_s", QUANTITY_SECONDS,
             "{checkpoint.stall.total_s:time} in total");
  if (json_count_at(result, "mttf.losses"))
    put_tile(page, "Mean time to failure", result, "mttf.seconds.mean", QUANTITY_SECONDS,
             "95% CI {mttf.seconds.low:time} to {mttf.seconds.high:time}");
  page_tile(page, "Digest", digest[0] ? digest : "n/a", BASIS_UNSTATED,
            digest[0] ? "checksum of the final state" : "");
  if (json_at(result, "scenario"))
    page_text(page, "Model %s: %s. %s: %s. Settings: %s.", json_text_at(result, "scenario.model"),
              wording_model(result).text,
              phrase_from_json(result, "{machine.ranks:count} rank{machine.ranks:s}").text,
              wording_parallelism(result).text, wording_settings(result).text);
}

static void put_time(struct web_page *page, const json_t *result) {
  struct chart chart = {
      .name = {"time"},
      .title = {"Where the time went"},
      .caption =
          {"Recovery includes downtime, redone work, checkpoint stalls and state checksums."},
      .basis = BASIS_MEASURED,
      .in_rows = true,
      .y = {"Time, as the mean over workers", .quantity = QUANTITY_SECONDS},
      .columns = {.x = "activity", .y = "seconds"}};
  struct phrase bottleneck = wording_bottleneck(result);
  const json_t *time = json_at(result, "time");
  if (!bottleneck.text[0])
    return;
  phrase_append(&chart.caption, " The bottleneck was %s.", bottleneck.text);
  for (int i = 0; i < ACTIVITY_COUNT; i++)
    chart_add_bar(&chart, activity_names[i], json_figure_at(time, activity_names[i]),
                  (enum chart_colour)i);
  if (json_at(time, "overhead"))
    chart_add_bar(&chart, "overhead", json_figure_at(time, "overhead"), COLOUR_GREY);
  page_chart(page, &chart);
}

static void put_regions(struct web_page *page, const json_t *result) {
  struct chart chart = {
      .name = {"memory"},
      .title = {"Memory by region"},
      .caption = {"As planned. Buffers have no ECC. The ledger tracks injected faults, and is "
                  "shown at its worst case. Empty regions are left out."},

      .basis = BASIS_COUNTED,
      .in_rows = true,
      .y = {"Memory on all ranks", .quantity = QUANTITY_BYTES},
      .columns = {.x = "region", .y = "total_bytes", .extra = "largest_rank_bytes"}};
  const char *name = NULL;
  json_t *region = NULL;
  struct chart_series *series = chart_add_series(&chart, "planned", STYLE_BAR, COLOUR_BLUE);
  json_object_foreach(json_at(result, "memory.regions"), name, region) {
    double bytes = json_figure_at(region, "total_bytes");
    if (bytes == 0)
      continue;
    struct chart_point point =
        chart_point(chart_add_row(&chart, name, quantity_show(bytes, QUANTITY_BYTES).text), bytes);
    point.extra = json_figure_at(region, "bytes");
    chart_add(&chart, series, point);
  }
  if (!page_chart(page, &chart))
    page_text(page, "Memory by region is not in this result.");
}

/* Adds a chart with a bar for each member of `counts` that is above 0. */
static void put_bytes(struct web_page *page, const json_t *counts, const char *name,
                      const char *title, const char *caption) {
  struct chart chart = {.name = phrase_format("%s", name),
                        .title = phrase_format("%s", title),
                        .caption = phrase_format("%s", caption),
                        .basis = BASIS_COUNTED,
                        .in_rows = true,
                        .y = {"Moved by all ranks", .quantity = QUANTITY_BYTES},
                        .columns = {.x = "purpose", .y = "bytes"}};
  const char *key = NULL;
  json_t *count = NULL;
  json_object_foreach((json_t *)counts, key, count) {
    if (json_number_value(count) > 0)
      chart_add_bar(&chart, key, json_number_value(count), COLOUR_BLUE);
  }
  page_chart(page, &chart);
}

static void put_time_series(struct web_page *page, const char *folder, const json_t *result,
                            const struct time_series *log) {
  json_t *timeline = trace_timeline(folder, result);
  page_heading(page, "The run over time");
  if (log->damaged_steps)
    page_text(page, "Lines of steps.jsonl that are damaged, and left out: %" PRIu64 ".",
              log->damaged_steps);
  page_put_bandwidth(page, result, log);
  page_put_loss(page, log);
  page_put_timeline(page, result, timeline);
  json_decref(timeline);
}

static void put_run(struct web_page *page, const char *folder, const json_t *result,
                    const struct time_series *log) {
  put_verdict(page, result);
  page_put_problems(page, result);
  put_headlines(page, result, log);

  put_time_series(page, folder, result, log);
  page_put_recovery(page, result, log);
  page_heading(page, "Time and memory");
  put_time(page, result);
  put_bytes(page, json_at(result, "bytes"), "traffic", "Memory traffic",
            "Bytes read plus written. Useful is the training itself, protection is ECC and "
            "redundancy, and replay is repairs and redone work.");
  put_bytes(page, json_at(result, "cache.message_bytes"), "messages", "Messages between ranks",
            "Payload by type, including steps that were rolled back.");
  put_regions(page, result);
  page_put_ranks(page, result);
  page_put_hosts(page, result);
  page_put_scenario(page, result);
}

bool page_of_run(struct web_page *page, const char *folder, const json_t *result,
                 struct error *error) {
  struct time_series *log = calloc(1, sizeof *log);
  if (!log)
    return fail_memory(error);
  bool ok = time_series_read(log, folder, result, error);
  if (ok)
    put_run(page, folder, result, log);
  free(log);
  return ok;
}
