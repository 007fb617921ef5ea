/* The page of a run: its verdict, its headline figures, what became of its faults, and where its
 * time and memory went. */
#include <math.h>
#include <stdlib.h>

#include "base/heap.h"
#include "base/numbers.h"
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
  struct phrase title = phrase_format("%s", json_text_at(result, "status"));
  if (result_is_per_host(result) && result_status(result) == RESULT_COMPLETED) {
    phrase_append(&title, ": the burn-in %s", code == CODE_OK ? "passed" : "failed");
    tone = code == CODE_OK ? tone : TONE_BAD;
  }
  page_verdict(page, tone, title.text, meaning.text);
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
      page_tile(page, tile->label,
                quantity_show(json_figure_at(result, tile->path), tile->quantity).text, tile->basis,
                phrase_from_json(result, tile->remark).text);
  for (int i = 0; i < CLASS_COUNT && classes && json_count_at(result, "faults.planned"); i++)
    page_tile(page, page_class_title(i).text,
              quantity_show(json_figure_at(classes, fault_class_names[i]), QUANTITY_COUNT).text,
              BASIS_COUNTED, "");
  page_tile(page, "Digest", digest[0] ? digest : "n/a", BASIS_UNSTATED,
            "checksum of the final state");
  if (json_at(result, "scenario"))
    page_text(page, "Model %s: %s. %s: %s.", json_text_at(result, "scenario.model"),
              wording_model(result).text,
              phrase_from_json(result, "{machine.ranks:count} rank{machine.ranks:s}").text,
              wording_job(result).text);
  if (wording_framework(result).text[0])
    page_text(page, "Framework: %s.", wording_framework(result).text);
  if (wording_share(result).text[0])
    page_text(page, "A share of a larger job: %s.", wording_share(result).text);
}

/* Charts with a bar for each member of the object at `path` in the result. */
enum bar_chart { BARS_CLASSES, BARS_OUTCOMES, BARS_TIME, BARS_TRAFFIC, BARS_MESSAGES };
static const struct bars {
  const char *path, *name, *title, *caption;
  const char *row_column, *value_column, *axis;
  enum quantity quantity;
} bar_charts[] = {
    [BARS_CLASSES] = {"faults.classes", "fault-classes", "Fault classes",
                      "CE is a corrected error, DUE a detected uncorrectable error, and SDC silent "
                      "data corruption.",
                      "class", "faults", "Faults", QUANTITY_COUNT},
    [BARS_OUTCOMES] = {"faults.outcomes", "fault-outcomes", "Fault outcomes",
                       "The injector follows every word that it corrupts.", "outcome", "faults",
                       "Faults", QUANTITY_COUNT},
    [BARS_TIME] =
        {"time", "time", "Where the time went",
         "Recovery includes downtime, redone work, checkpoint stalls and state checksums.",
         "activity", "seconds", "Time, as the mean over workers", QUANTITY_SECONDS},
    [BARS_TRAFFIC] = {"bytes", "traffic", "Memory traffic",
                      "Bytes read plus written. Useful is the training itself, protection is ECC "
                      "and redundancy, and replay is repairs and redone work.",
                      "purpose", "bytes", "Moved by all ranks", QUANTITY_BYTES},
    [BARS_MESSAGES] = {"cache.message_bytes", "messages", "Messages between ranks",
                       "Payload by type, including steps that were rolled back.", "purpose",
                       "bytes", "Moved by all ranks", QUANTITY_BYTES}};

/* Bars of bytes are blue, and are left out if they are 0. Others have the colour of their name. */
static void put_bars(struct web_page *page, const json_t *result, enum bar_chart which) {
  const struct bars *bars = &bar_charts[which];
  struct chart chart = {.name = phrase_format("%s", bars->name),
                        .title = phrase_format("%s", bars->title),
                        .caption = phrase_format("%s", bars->caption),
                        .basis = which == BARS_TIME ? BASIS_MEASURED : BASIS_COUNTED,
                        .y = {bars->axis, .quantity = bars->quantity},
                        .columns = {.x = bars->row_column, .y = bars->value_column}};
  struct chart_series *by_colour[COLOUR_COUNT] = {0};
  bool of_bytes = bars->quantity == QUANTITY_BYTES;
  const char *name = NULL;
  json_t *value = NULL;
  json_object_foreach(json_at(result, bars->path), name, value) {
    enum chart_colour colour = of_bytes ? COLOUR_BLUE : page_colour_of(name);
    if (of_bytes && json_number_value(value) <= 0)
      continue;
    if (!by_colour[colour])
      by_colour[colour] = chart_add_series(&chart, bars->name, STYLE_BAR, colour);
    by_colour[colour]->legend = "";
    chart_add_bar(&chart, by_colour[colour], name,
                  json_is_number(value) ? json_number_value(value) : NAN, NAN);
  }
  if (which == BARS_TIME)
    phrase_append(&chart.caption, " The bottleneck was %s.", wording_bottleneck(result).text);
  page_chart(page, &chart);
}

static void put_recovery_times(struct web_page *page, const json_t *rungs) {
  struct chart chart = {
      .name = {"recovery-time"},
      .title = {"Recovery time by method"},
      .caption = {"From detection until the interrupted work is done, on the slowest rank. At the "
                  "right is how often the method was used."},
      .basis = BASIS_MEASURED,
      .y = {"Recovery time", .quantity = QUANTITY_SECONDS, .log = true},
      .columns = {.x = "rung", .y = "p50_s", .low = "from_s", .high = "max_s", .extra = "count"}};
  struct chart_series *series =
      chart_add_series(&chart, "median, and up to the longest", STYLE_DOT, COLOUR_GREEN);
  for (size_t i = 0; i < json_array_size(rungs); i++) {
    const json_t *rung = json_array_get(rungs, i);
    double median = json_figure_at(rung, "p50_s");
    struct phrase note = phrase_from_json(rung, "×{count:count}");
    double row = chart_add_row(&chart, json_text_at(rung, "rung"), note.text);
    chart_add(series, chart_ranged(row, median, median, json_figure_at(rung, "max_s"),
                                   json_figure_at(rung, "count")));
  }
  page_chart(page, &chart);
}

static void put_recovery_phases(struct web_page *page, const json_t *rungs) {
  struct chart chart = {.name = {"recovery-phases"},
                        .title = {"Recovery time by phase"},
                        .caption = {"At the right is the mean time of all the phases together."},
                        .basis = BASIS_MEASURED,
                        .y = {"Share of the mean recovery", .quantity = QUANTITY_SHARE},
                        .columns = {.x = "rung", .y = "share", .extra = "mean_s"}};
  for (int phase = 0; phase < PHASE_COUNT; phase++)
    chart_add_series(&chart, phase_names[phase], STYLE_BAR, (enum chart_colour)phase);
  for (size_t i = 0; i < json_array_size(rungs); i++) {
    const json_t *rung = json_array_get(rungs, i);
    double total = 0;
    for (int phase = 0; phase < PHASE_COUNT; phase++)
      total += json_figure_at(json_at(rung, "phases"), phase_names[phase]);
    chart_add_stack(&chart, json_text_at(rung, "rung"), quantity_show(total, QUANTITY_SECONDS).text,
                    json_at(rung, "phases"), total);
  }
  page_chart(page, &chart);
}

static void put_recovery(struct web_page *page, json_t *result, const struct time_series *log) {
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
    json_put(rung, "rung", json_text(rung_names[i]));
    json_array_append(used, rung);
  }
  if (json_count_at(result, "faults.open")) /* it gets a bar beside the outcomes */
    json_object_set(json_at(result, "faults.outcomes"), "open", json_at(result, "faults.open"));
  page_heading(page, "Faults and recovery");
  if (json_count_at(result, "faults.planned") > 0) {
    put_bars(page, result, BARS_CLASSES);
    put_bars(page, result, BARS_OUTCOMES);
  } else {
    page_text(page, "No faults were injected.");
  }
  if (log->provisional)
    page_text(page,
              "These counts are provisional: they are as they would be if the run ended now.");
  put_recovery_times(page, used);
  put_recovery_phases(page, used);
  page_table(page, "Recovery times (measured)", true, columns, used);
  json_decref(used);
}

static void put_regions(struct web_page *page, const json_t *result) {
  struct chart chart = {
      .name = {"memory"},
      .title = {"Memory by region"},
      .caption = {"As planned. Buffers have no ECC. The ledger tracks injected faults, and is "
                  "shown at its worst case. Empty regions are left out."},
      .basis = BASIS_COUNTED,
      .y = {"Memory on all ranks", .quantity = QUANTITY_BYTES},
      .columns = {.x = "region", .y = "total_bytes", .extra = "largest_rank_bytes"}};
  const char *name = NULL;
  json_t *region = NULL;
  struct chart_series *series = chart_add_series(&chart, "planned", STYLE_BAR, COLOUR_BLUE);
  json_object_foreach(json_at(result, "memory.regions"), name, region) {
    double bytes = json_figure_at(region, "total_bytes");
    if (bytes != 0)
      chart_add_bar(&chart, series, name, bytes, json_figure_at(region, "bytes"));
  }
  if (!page_chart(page, &chart))
    page_text(page, "Memory by region is not in this result.");
}

static void put_run(struct web_page *page, const char *folder, json_t *result,
                    const struct time_series *log) {
  double share = json_figure_at(result, "bandwidth.sustained_gbps") /
                 json_figure_at(result, "bandwidth.ceiling_gbps");
  json_put(result, "bandwidth.share", json_figure(share)); /* for the tile's remark */
  put_verdict(page, result);
  page_put_problems(page, result);
  if (result_is_per_host(result)) { /* the verdicts are what a burn-in is for */
    page_put_hosts(page, result);
    page_heading(page, "The training");
  }
  put_headlines(page, result);
  page_put_time_series(page, folder, result, log);
  put_recovery(page, result, log);
  page_heading(page, "Time and memory");
  if (wording_bottleneck(result).text[0])
    put_bars(page, result, BARS_TIME);
  put_bars(page, result, BARS_TRAFFIC);
  put_bars(page, result, BARS_MESSAGES);
  put_regions(page, result);
  page_put_ranks(page, result);
  if (!result_is_per_host(result))
    page_put_hosts(page, result);
  page_put_scenario(page, result);
}

bool page_of_run(struct web_page *page, const char *folder, json_t *result, struct error *error) {
  struct time_series *log = heap_calloc(1, sizeof *log);
  bool ok = time_series_read(log, folder, result, error);
  if (ok)
    put_run(page, folder, result, log);
  free(log);
  return ok;
}
