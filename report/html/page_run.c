/* The page of a run: its verdict, its headline figures, and where its time and memory went. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "report/export/chrome_trace.h"
#include "report/export/result_status.h"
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

/* The headline figures. An `optional` one is left out if it is unavailable. */
static const struct tile {
  const char *label, *path;
  enum quantity quantity;
  enum basis basis;
  const char *remark; /* a template */
  bool optional;
} tiles[] = {
    {"Steps", "steps_completed", QUANTITY_COUNT, BASIS_COUNTED,
     .remark = "[of {scenario.steps:count}]"},
    {"Wall time", "wall_s", QUANTITY_SECONDS, BASIS_MEASURED, .remark = "[launches: {launches}]"},
    {"Sustained bandwidth", "bandwidth.sustained_gbps", QUANTITY_GBPS, BASIS_MEASURED,
     .remark = "[{bandwidth.share:.1%} of the peak]"},
    {"Goodput", "goodput", QUANTITY_SHARE, BASIS_MEASURED, .remark = "time not lost to recovery"},
    {"Median step time", "step_seconds.p50", QUANTITY_SECONDS, BASIS_MEASURED,
     .remark = "p99 {step_seconds.p99:time}"},
    {"Final loss", "loss.last", QUANTITY_NUMBER, BASIS_MEASURED, "from {loss.first:.4g}",
     .optional = true},
    {"Peak RSS of a rank", "memory.peak_rss_bytes", QUANTITY_BYTES, BASIS_MEASURED,
     .remark = "planned {memory.planned_bytes:size}"},
    {"Median checkpoint stall", "checkpoint.stall.p50_s", QUANTITY_SECONDS, BASIS_MEASURED,
     "{checkpoint.stall.total_s:time} in total", .optional = true},
    {"Mean time to failure", "mttf.seconds.mean", QUANTITY_SECONDS, BASIS_MEASURED,
     "95% CI {mttf.seconds.low:time} to {mttf.seconds.high:time}", .optional = true},
    {"Faults planned", "faults.planned", QUANTITY_COUNT, BASIS_COUNTED,
     .remark = "errors not injected: {faults.unexpected:count}"}};

static void put_headlines(struct web_page *page, const json_t *result) {
  const json_t *classes = json_at(result, "faults.classes"); /* version 0.1 gave none */
  const char *digest = json_text_at(result, "digest");
  for (const struct tile *tile = tiles; tile < tiles + COUNT_OF(tiles); tile++)
    if (!tile->optional || json_is_number(json_at(result, tile->path)))
      page_number_tile(page, tile->label, json_figure_at(result, tile->path), tile->quantity,
                       tile->basis, phrase_from_json(result, tile->remark).text);
  for (int i = 0; i < CLASS_COUNT && classes && json_count_at(result, "faults.planned"); i++)
    page_number_tile(page, page_class_title(i).text, json_figure_at(classes, fault_class_names[i]),
                     QUANTITY_COUNT, BASIS_COUNTED, "");
  page_tile(page, "Digest", digest[0] ? digest : "n/a", BASIS_UNSTATED,
            digest[0] ? "checksum of the final state" : "");
  if (json_at(result, "scenario"))
    page_text(page, "Model %s: %s. %s: %s.", json_text_at(result, "scenario.model"),
              wording_model(result).text,
              phrase_from_json(result, "{machine.ranks:count} rank{machine.ranks:s}").text,
              wording_job(result).text);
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
  if (!bottleneck.text[0])
    return;
  phrase_append(&chart.caption, " The bottleneck was %s.", bottleneck.text);
  page_put_bars(page, &chart, json_at(result, "time"));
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
  put_headlines(page, result);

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

bool page_of_run(struct web_page *page, const char *folder, json_t *result, struct error *error) {
  struct time_series *log = calloc(1, sizeof *log);
  if (!log)
    return fail_memory(error);
  bool ok = time_series_read(log, folder, result, error);
  if (ok) {
    time_series_update_result(log, result);
    double share = json_figure_at(result, "bandwidth.sustained_gbps") /
                   json_figure_at(result, "bandwidth.ceiling_gbps");
    json_put(result, "bandwidth.share", json_figure(share)); /* for the tile's remark */
    put_run(page, folder, result, log);
  }
  free(log);
  return ok;
}
