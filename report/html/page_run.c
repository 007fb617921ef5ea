/* A run's page: its verdict, the order of its parts, and where its time and memory went. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/text.h"
#include "report/export/result.h"
#include "report/export/trace.h"
#include "report/html/pages.h"
#include "report/text/wording.h"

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

static void put_job(struct web_page *page, const json_t *result) {
  if (!json_at(result, "scenario"))
    return;
  page_text(page,
            "Model %s; parameters %s; ranks %s; stages %s; replicas %s; compute %s; code %s; "
            "redundancy %s.",
            json_text_at(result, "scenario.model"),
            quantity_show(json_figure_at(result, "model.parameters"), QUANTITY_COUNT).text,
            quantity_show(json_figure_at(result, "machine.ranks"), QUANTITY_COUNT).text,
            quantity_show(json_figure_at(result, "pipeline.stages"), QUANTITY_COUNT).text,
            quantity_show(json_figure_at(result, "pipeline.replicas"), QUANTITY_COUNT).text,
            json_text_at(result, "scenario.compute"), json_text_at(result, "scenario.memory.ecc"),
            json_text_at(result, "scenario.recovery.redundancy"));
}

/* The log of a live run is ahead of its result. */
static void put_progress(struct web_page *page, const json_t *result,
                         const struct history_log *log) {
  bool logged = result_is_running(result) && log->kept_steps > 0;
  double wall_s = logged ? log->last_s : json_figure_at(result, "wall_s");
  double gbps = log_series_sustained_gbps(log, result);
  double share = gbps / json_figure_at(result, "bandwidth.ceiling_gbps");
  char remark[96] = "";
  if (json_count_at(result, "scenario.steps"))
    text_format(remark, sizeof remark, "of %s",
                show_count(json_count_at(result, "scenario.steps")).text);
  page_figure_tile(page, "Steps",
                   logged ? (double)log->last_step : json_figure_at(result, "steps_completed"),
                   QUANTITY_COUNT, BASIS_COUNTED, remark);
  text_format(remark, sizeof remark, "%" PRIu64 " launches", json_count_at(result, "launches"));
  page_figure_tile(page, "Wall time", wall_s, QUANTITY_SECONDS, BASIS_MEASURED,
                   json_count_at(result, "launches") > 1 ? remark : "");
  text_format(remark, sizeof remark, "%s of the ceiling",
              quantity_show(share, QUANTITY_SHARE).text);
  page_figure_tile(page, "Sustained bandwidth", gbps, QUANTITY_GBPS, BASIS_MEASURED,
                   isfinite(share) ? remark : "");
}

static void put_pair(struct web_page *page, const char *label, const json_t *result,
                     const char *path, enum quantity quantity, const char *other_name,
                     const char *other_path) {
  char remark[96];
  text_format(remark, sizeof remark, "%s %s", other_name,
              quantity_show(json_figure_at(result, other_path), quantity).text);
  page_figure_tile(page, label, json_figure_at(result, path), quantity, BASIS_MEASURED, remark);
}

static void put_headlines(struct web_page *page, const json_t *result,
                          const struct history_log *log) {
  const char *digest = json_text_at(result, "digest");
  char remark[96];
  put_progress(page, result, log);
  page_figure_tile(page, "Goodput", json_figure_at(result, "goodput"), QUANTITY_SHARE,
                   BASIS_MEASURED, "");
  put_pair(page, "Median step", result, "step_seconds.p50", QUANTITY_SECONDS, "p99",
           "step_seconds.p99");
  if (isfinite(json_figure_at(result, "loss.first")))
    put_pair(page, "Loss", result, "loss.last", QUANTITY_NUMBER, "from", "loss.first");
  text_format(remark, sizeof remark, "unexpected errors: %s",
              quantity_show(json_figure_at(result, "faults.unexpected"), QUANTITY_COUNT).text);
  page_figure_tile(page, "Faults planned",
                   log_series_has_outcomes(log) ? (double)log->fault_count
                                                : json_figure_at(result, "faults.planned"),
                   QUANTITY_COUNT, BASIS_COUNTED, remark);
  page_put_class_tiles(page, result, log);
  put_pair(page, "Peak memory of a rank", result, "memory.peak_rss_bytes", QUANTITY_BYTES,
           "planned", "memory.planned_bytes");
  if (json_count_at(result, "checkpoint.count"))
    put_pair(page, "Checkpoint stall", result, "checkpoint.stall.p50_s", QUANTITY_SECONDS,
             "the median; in all", "checkpoint.stall.total_s");
  if (json_count_at(result, "mttf.losses"))
    put_pair(page, "Mean time to failure", result, "mttf.seconds.mean", QUANTITY_SECONDS,
             "its 95% interval starts at", "mttf.seconds.low");
  page_tile(page, "Digest", digest[0] ? digest : "n/a", BASIS_UNSTATED,
            digest[0] ? "of the final state" : "");
}

static void put_time(struct web_page *page, const json_t *result) {
  struct chart chart = {.basis = BASIS_MEASURED,
                        .in_rows = true,
                        .y = {"Time, as the mean over workers", .quantity = QUANTITY_SECONDS},
                        .columns = {NULL, "activity", "seconds"}};
  const char *bound = json_text_at(result, "bandwidth.bound_by");
  chart_describe(&chart, "time", "Where the time went",
                 "Recovery includes outages, repeated work, checkpoint stalls and digests.");
  if (strcmp(bound, "compute") == 0)
    text_append(chart.caption, sizeof chart.caption,
                " The run was bound by compute: to load the memory system, use compute=stream.");
  for (int i = 0; bound[0] && i < ACTIVITY_COUNT; i++)
    chart_add_bar(&chart, activity_names[i],
                  json_figure_at(json_at(result, "time"), activity_names[i]), (enum ink)i);
  if (bound[0] && json_at(result, "time.overhead"))
    chart_add_bar(&chart, "overhead", json_figure_at(result, "time.overhead"), INK_GREY);
  page_chart(page, &chart);
}

static void put_regions(struct web_page *page, const json_t *result) {
  struct chart chart = {
      .basis = BASIS_COUNTED,
      .in_rows = true,
      .y = {"Memory on all ranks", .quantity = QUANTITY_BYTES},
      .columns = {NULL, "region", "total_bytes", NULL, NULL, "largest_rank_bytes"}};
  const char *name = NULL;
  json_t *region = NULL;
  chart_describe(&chart, "memory", "Memory by region",
                 "As planned. Buffers are not protected, and the ledger's share is the most that "
                 "it may need. Empty regions are left out.");
  struct chart_series *series = chart_add_series(&chart, "planned", STROKE_BAR, INK_BLUE);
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

/* A bar for each member of an object that is above 0. */
static void put_bytes(struct web_page *page, const json_t *counts, const char *name,
                      const char *title, const char *caption) {
  struct chart chart = {.basis = BASIS_COUNTED,
                        .in_rows = true,
                        .y = {"Moved by all ranks", .quantity = QUANTITY_BYTES},
                        .columns = {NULL, "purpose", "bytes"}};
  const char *key = NULL;
  json_t *count = NULL;
  chart_describe(&chart, name, title, caption);
  json_object_foreach((json_t *)counts, key, count) {
    if (json_number_value(count) > 0)
      chart_add_bar(&chart, key, json_number_value(count), INK_BLUE);
  }
  page_chart(page, &chart);
}

static void put_course(struct web_page *page, const char *folder, const json_t *result,
                       const struct history_log *log) {
  json_t *timeline = trace_timeline(folder, result);
  page_heading(page, "The course of the run");
  if (log->damaged_steps)
    page_text(page, "Lines of steps.jsonl that are damaged, and left out: %" PRIu64 ".",
              log->damaged_steps);
  page_put_bandwidth(page, result, log);
  page_put_loss(page, log);
  page_put_timeline(page, result, timeline);
  json_decref(timeline);
}

static void put_run(struct web_page *page, const char *folder, const json_t *result,
                    const struct history_log *log) {
  put_verdict(page, result);
  page_put_troubles(page, result);
  put_headlines(page, result, log);
  put_job(page, result);
  put_course(page, folder, result, log);
  page_put_recovery(page, result, log);
  page_heading(page, "Time and memory");
  put_time(page, result);
  put_bytes(page, json_at(result, "bytes"), "traffic", "Memory traffic",
            "Read plus written. Useful is what kept steps needed, protection is check bits and "
            "redundancy, and replay is repairs and work done again.");
  put_bytes(page, json_at(result, "cache.message_bytes"), "messages", "Messages between ranks",
            "Payload by type, of steps that were kept or not.");
  put_regions(page, result);
  page_put_ranks(page, result);
  page_put_hosts(page, result);
  page_put_setting(page, result);
}

bool page_of_run(struct web_page *page, const char *folder, const json_t *result,
                 struct error *error) {
  struct history_log *log = calloc(1, sizeof *log);
  if (!log)
    return fail_memory(error);
  bool ok = log_series_read(log, folder, result, error);
  if (ok)
    put_run(page, folder, result, log);
  free(log);
  return ok;
}
