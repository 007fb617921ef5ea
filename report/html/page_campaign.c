/* The page of a campaign: the shares of fault classes, outcomes and effects, in total and by fault
 * kind, region, bit, chip and site; then their drift, and the detectors. */
#include <math.h>
#include <stdlib.h>

#include "report/export/campaign_trials.h"
#include "report/html/pages.h"

/* An empty chart of shares, whose rows are values of the CSV column `row_column`. */
static struct chart share_chart(const struct trial_measure *measure, const char *row_column) {
  const char *axis =
      measure->names == fault_class_names ? "Share of injected faults" : "Share of trials";
  return (struct chart){
      .title = phrase_format("%s", measure->title),
      .caption = {"At the right is the number of trials."},
      .basis = BASIS_COUNTED,
      .y = {axis, .quantity = QUANTITY_SHARE},
      .columns = {.x = row_column, .y = "share", .low = "low", .high = "high", .extra = "count"}};
}

static struct chart_point share_point(double row, const json_t *share, double trials) {
  double count = json_figure_at(share, "count");
  return chart_ranged(row, count / trials, json_figure_at(share, "low"),
                      json_figure_at(share, "high"), count);
}

static void put_totals(struct web_page *page, const json_t *result,
                       const struct trial_measure *measure) {
  struct chart chart = share_chart(measure, measure->field);
  const char *name = NULL;
  json_t *share = NULL;
  chart.name = phrase_format("trial-%s", measure->key);
  struct chart_series *series =
      chart_add_series(&chart, "share, with its 95% Wilson interval", STYLE_BAR, COLOUR_SKY);
  json_object_foreach(json_at(result, measure->key), name, share) {
    struct shown count = quantity_show(json_figure_at(share, "count"), QUANTITY_COUNT);
    double row = chart_add_row(&chart, name, count.text);
    chart_add(series, share_point(row, share, json_figure_at(result, measure->total)));
  }
  page_chart(page, &chart);
}

/* Numbered groups, such as bits and chips, come first in ascending order. The rest follow, those
 * with the most trials first. */
static double sort_key(const json_t *group) {
  char *end = NULL;
  const char *name = json_text_at(group, "name");
  double number = strtod(name, &end);
  return end > name && !*end ? -number : -1e9 - 1e6 / json_figure_at(group, "trials");
}

static void add_group(struct chart *chart, const json_t *group,
                      const struct trial_measure *measure) {
  const json_t *shares = json_at(group, measure->key);
  double trials = json_figure_at(group, measure->total);
  double row =
      chart_add_row(chart, json_text_at(group, "name"), quantity_show(trials, QUANTITY_COUNT).text);
  for (struct chart_series *one = chart->series; one < chart->series + chart->series_count; one++)
    chart_add(one, share_point(row, json_at(shares, one->name), trials));
}

static void put_grouped(struct web_page *page, json_t *result, const struct trial_measure *measure,
                        const char *grouping) {
  struct chart chart = share_chart(measure, grouping);
  json_t *unordered = json_array();
  const char *name = NULL;
  json_t *value = NULL;
  chart.name = phrase_format("%s-by-%s", measure->key, grouping);
  phrase_append(&chart.title, " by %s", grouping);
  phrase_append(&chart.caption, " The exported CSV has each share's 95%% confidence interval.");
  chart.row_title = grouping;
  json_object_foreach(json_at(result, measure->key), name, value) {
    chart_add_series(&chart, name, STYLE_BAR, page_colour_of(name));
  }
  json_object_foreach(json_at(json_at(result, "by"), grouping), name, value) {
    json_put(value, "name", json_text(name));
    json_array_append(unordered, value);
  }
  json_t *groups = page_sort_descending(unordered, sort_key);
  for (size_t i = 0; i < json_array_size(groups); i++)
    add_group(&chart, json_array_get(groups, i), measure);
  json_decref(unordered);
  json_decref(groups);
  page_chart(page, &chart);
}

static void add_detector_bars(struct chart *chart, json_t *detectors, const char *measure) {
  struct chart_series *series =
      chart_add_series(chart, "share, with its 95% Wilson interval", STYLE_BAR, COLOUR_SKY);
  const char *detector = NULL;
  json_t *figures = NULL;
  json_object_foreach(detectors, detector, figures) {
    const json_t *share = json_at(figures, measure);
    struct shown count = quantity_show(json_figure_at(share, "count"), QUANTITY_COUNT);
    chart_add(series, share_point(chart_add_row(chart, detector, count.text), share,
                                  json_figure_at(share, "of")));
  }
}

static void put_coverage(struct web_page *page, json_t *detectors, const char *measure,
                         const char *title, const char *axis) {
  struct chart chart = {
      .name = phrase_format("detectors-%s", measure),
      .title = phrase_format("%s", title),
      .caption = {"At the right is the number of faults that each detected."},
      .basis = BASIS_COUNTED,
      .y = {axis, .quantity = QUANTITY_SHARE},
      .columns = {.x = "detector", .y = "share", .low = "low", .high = "high", .extra = "count"}};
  if (json_count_at(json_at(json_at(detectors, ANY_DETECTOR), measure), "of") == 0)
    return;
  add_detector_bars(&chart, detectors, measure);
  page_chart(page, &chart);
}

/* An array of an object's members, each with its key as its `name`. */
static json_t *named_rows(json_t *object) {
  json_t *rows = json_array();
  const char *name = NULL;
  json_t *row = NULL;
  json_object_foreach(object, name, row) {
    if (!json_is_object(row))
      continue;
    json_put(row, "name", json_text(name));
    json_array_append(rows, row);
  }
  return rows;
}

static void put_detectors(struct web_page *page, json_t *detectors) {
  static const struct page_column columns[] = {
      {"Detector", "name", QUANTITY_TEXT},
      {"Coverage", "coverage.mean", QUANTITY_SHARE},
      {"Of harmful faults", "harmful_coverage.mean", QUANTITY_SHARE},
      {"Mean steps to detection", "steps_to_detection.mean", QUANTITY_NUMBER},
      {"False alarms", "false_alarms.count", QUANTITY_COUNT},
      {"In clean steps", "false_alarms.of", QUANTITY_COUNT},
      {"Overhead", "overhead.mean", QUANTITY_SHARE},
      {0}};
  if (!json_is_object(detectors))
    return;
  page_heading(page, "What the detectors found");
  put_coverage(page, detectors, "coverage", "Coverage",
               "Share of the faults that reached the arithmetic");
  put_coverage(page, detectors, "harmful_coverage", "Coverage of harmful faults",
               "Share of the faults that degraded the loss or diverged");
  json_t *rows = named_rows(detectors);
  page_table(page, "Detectors; detectors.csv has the intervals", true, columns, rows);
  json_decref(rows);
}

static void put_drift(struct web_page *page, json_t *drift) {
  static const struct page_column columns[] = {
      {"Drift of", "name", QUANTITY_TEXT},
      {"Median trial", "trials.median", QUANTITY_NUMBER},
      {"Furthest trial, if finite", "trials.max", QUANTITY_NUMBER},
      {"Nearest seed", "seeds.min", QUANTITY_NUMBER},
      {"Furthest seed", "seeds.max", QUANTITY_NUMBER},
      {"Trials beyond every seed", "beyond_seeds.count", QUANTITY_COUNT},
      {0}};
  if (json_count_at(drift, "trials") == 0)
    return;
  struct phrase title = phrase_from_json(
      drift, "Drift from the fault-free run, in the {trials:count} trials that changed the state");
  json_t *rows = named_rows(drift);
  page_table(page, title.text, true, columns, rows);
  json_decref(rows);
}

static void put_verdict(struct web_page *page, const json_t *result) {
  uint64_t unexplained = json_count_at(result, "unexplained");
  bool healthy = !unexplained && !result_count_hosts(result).any_problem &&
                 result_exit_code(result) != CODE_SUSPECT;
  struct phrase text = phrase_from_json(
      result, "{trials:count} of {trials_planned:count} trials of one fault each, "
              "with memory.ecc={scenario.memory.ecc}.[{status=running} The campaign is live.]");
  enum tone tone = TONE_DOUBTFUL;
  if (json_text_at(result, "error")[0])
    tone = TONE_BAD;
  else if (result_status(result) == RESULT_COMPLETED && healthy)
    tone = TONE_GOOD;
  page_verdict(page, tone, json_text_at(result, "status"), text.text);
  if (unexplained)
    page_notice(page, TONE_DOUBTFUL, "Suspect", wording_unexplained_trials(result).text);
  page_put_problems(page, result);
}

static void put_headlines(struct web_page *page, const json_t *result) {
  for (enum fault_class fault_class = 0; fault_class < CLASS_COUNT; fault_class++) {
    const json_t *share = json_at(json_at(result, "classes"), fault_class_names[fault_class]);
    double fraction = json_figure_at(share, "count") / json_figure_at(result, "injected");
    page_tile(page, page_class_title(fault_class).text,
              quantity_show(fraction, QUANTITY_SHARE).text, BASIS_COUNTED,
              phrase_from_json(share, "95% CI {low:.2%} to {high:.2%}").text);
  }
  struct shown missed = quantity_show(json_figure_at(result, "words.silent"), QUANTITY_COUNT);
  page_tile(page, "Wrong words that ECC missed", missed.text, BASIS_COUNTED, "whether used or not");
  if (json_text_at(result, "reference.digest")[0])
    page_tile(page, "Digest", json_text_at(result, "reference.digest"), BASIS_UNSTATED,
              "checksum of the fault-free final state");
}

static void put_groups(struct web_page *page, json_t *result) {
  bool has_heading = false;
  for (const char *const *grouping = trial_groupings; *grouping; grouping++) {
    if (json_object_size(json_at(json_at(result, "by"), *grouping)) < 2)
      continue;
    if (!has_heading)
      page_heading(page, "By the kind and place of the fault");
    has_heading = true;
    for (const struct trial_measure *measure = trial_measures; measure->key; measure++)
      put_grouped(page, result, measure, *grouping);
  }
}

void page_of_campaign(struct web_page *page, json_t *result) {
  put_verdict(page, result);
  put_headlines(page, result);
  page_heading(page, "What the faults did");
  if (json_text_at(result, "faults.population")[0])
    page_text(page, "%s", json_text_at(result, "faults.population"));
  if (isfinite(json_figure_at(result, "tolerance")))
    page_text(page,
              "An effect is within tolerance if the loss is at most %g above the fault-free %g.",
              json_figure_at(result, "tolerance"), json_figure_at(result, "reference.loss"));
  for (const struct trial_measure *measure = trial_measures; measure->key; measure++)
    put_totals(page, result, measure);
  put_drift(page, json_at(result, "drift"));
  put_detectors(page, json_at(result, "detectors"));
  put_groups(page, result);
  page_put_hosts(page, result);
  page_put_scenario(page, result);
}
