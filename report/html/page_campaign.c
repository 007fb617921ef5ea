/* A campaign's page: shares of classes, outcomes and effects, in all and by what was struck. */
#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "base/text.h"
#include "report/export/result.h"
#include "report/html/pages.h"
#include "report/text/wording.h"

/* What a trial is judged by. */
struct measure {
  const char *key, *title, *column;
  const char *total, *axis; /* the key of the count that the shares are of, and that in words */
  enum ink (*ink)(const char *name);
};

static enum ink ink_of_effect(const char *name) {
  static const char *const names[] = {"identical", "within_tolerance", "degraded",
                                      "diverged",  "stopped",          NULL};
  static const enum ink inks[] = {INK_GREY, INK_BLUE, INK_SKY, INK_ORANGE, INK_RED, INK_PURPLE};
  return inks[1 + text_find(names, name)];
}

static struct chart_point share_point(double row, const json_t *share, double trials) {
  struct chart_point point =
      chart_ranged(row, json_figure_at(share, "count") / trials, json_figure_at(share, "low"),
                   json_figure_at(share, "high"));
  point.extra = json_figure_at(share, "count");
  return point;
}

static void put_totals(struct web_page *page, const json_t *result, const struct measure *measure) {
  struct chart chart = {.basis = BASIS_COUNTED,
                        .in_rows = true,
                        .y = {measure->axis, .quantity = QUANTITY_SHARE},
                        .columns = {NULL, measure->column, "share", "low", "high", "count"}};
  const char *name = NULL;
  json_t *share = NULL;
  chart_describe(&chart, "trial-", measure->title, "At the right is the number of trials.");
  text_append(chart.name, sizeof chart.name, "%s", measure->key);
  struct chart_series *series =
      chart_add_series(&chart, "share, with its 95% Wilson interval", STROKE_BAR, INK_SKY);
  json_object_foreach(json_at(result, measure->key), name, share) {
    struct shown count = quantity_show(json_figure_at(share, "count"), QUANTITY_COUNT);
    chart_add(&chart, series,
              share_point(chart_add_row(&chart, name, count.text), share,
                          json_figure_at(result, measure->total)));
  }
  page_chart(page, &chart);
}

/* Bits and chips go in their order, and the rest by how many trials they had. */
static double place_of(const json_t *group) {
  char *end = NULL;
  const char *name = json_text_at(group, "name");
  double number = strtod(name, &end);
  return end > name && !*end ? -number : -1e9 - 1e6 / json_figure_at(group, "trials");
}

static json_t *ordered_groups(json_t *groups) {
  json_t *list = json_array();
  const char *name = NULL;
  json_t *group = NULL;
  json_object_foreach(groups, name, group) {
    json_t *named = json_pack("{so}", "name", json_text(name));
    json_object_update_missing(named, group);
    json_array_append_new(list, named);
  }
  json_t *ordered = json_ranked(list, place_of);
  json_decref(list);
  return ordered;
}

static void add_group(struct chart *chart, const json_t *group, const struct measure *measure) {
  const json_t *shares = json_at(group, measure->key);
  double trials = json_figure_at(group, measure->total);
  double row =
      chart_add_row(chart, json_text_at(group, "name"), quantity_show(trials, QUANTITY_COUNT).text);
  for (struct chart_series *one = chart->series; one < chart->series + chart->series_count; one++)
    chart_add(chart, one, share_point(row, json_at(shares, one->name), trials));
}

static void put_grouped(struct web_page *page, const json_t *result, const struct measure *measure,
                        const char *grouping) {
  struct chart chart = {.basis = BASIS_COUNTED,
                        .in_rows = true,
                        .y = {measure->axis, .quantity = QUANTITY_SHARE},
                        .columns = {NULL, grouping, "share", "low", "high", "count"}};
  json_t *groups = ordered_groups(json_at(json_at(result, "by"), grouping));
  const char *name = NULL;
  json_t *share = NULL;
  chart_describe(&chart, "", "",
                 "At the right is the number of trials. The exported CSV has each share's 95% "
                 "interval.");
  text_format(chart.name, sizeof chart.name, "%s-by-%s", measure->key, grouping);
  text_format(chart.title, sizeof chart.title, "%s by %s", measure->title, grouping);
  text_format(chart.row_title, sizeof chart.row_title, "%s", grouping);
  json_object_foreach(json_at(result, measure->key), name, share) {
    chart_add_series(&chart, name, STROKE_BAR, measure->ink(name));
  }
  for (size_t i = 0; json_array_size(groups) > 1 && i < json_array_size(groups); i++)
    add_group(&chart, json_array_get(groups, i), measure);
  json_decref(groups);
  page_chart(page, &chart);
}

static void put_class_tile(struct web_page *page, const json_t *result,
                           enum fault_class fault_class) {
  const json_t *share = json_at(json_at(result, "classes"), fault_class_names[fault_class]);
  char remark[128];
  text_format(remark, sizeof remark, "95%% interval %s to %s",
              quantity_show(json_figure_at(share, "low"), QUANTITY_SHARE).text,
              quantity_show(json_figure_at(share, "high"), QUANTITY_SHARE).text);
  page_figure_tile(page, class_titles[fault_class],
                   json_figure_at(share, "count") / json_figure_at(result, "injected"),
                   QUANTITY_SHARE, BASIS_COUNTED, remark);
}

static void put_verdict(struct web_page *page, const json_t *result) {
  bool completed = strcmp(json_text_at(result, "status"), "completed") == 0;
  uint64_t unexplained = json_count_at(result, "unexplained");
  bool sound = !unexplained && !wording_host_problems(result).text[0];
  char text[256];
  text_format(text, sizeof text, "%s of %s trials, each with one fault, under the code %.32s.%s",
              show_count(json_count_at(result, "trials")).text,
              show_count(json_count_at(result, "trials_planned")).text,
              json_text_at(result, "scenario.memory.ecc"),
              result_is_running(result) ? " It is live." : "");
  page_verdict(page,
               json_text_at(result, "error")[0] ? TONE_BAD
               : completed && sound             ? TONE_GOOD
                                                : TONE_DOUBTFUL,
               json_text_at(result, "status"), text);
  text_format(text, sizeof text,
              "trials with an error or a digest that their fault does not explain: %s",
              show_count(unexplained).text);
  if (unexplained)
    page_notice(page, TONE_DOUBTFUL, "Suspect", text);
  page_put_troubles(page, result);
  for (enum fault_class fault_class = 0; fault_class < CLASS_COUNT; fault_class++)
    put_class_tile(page, result, fault_class);
  page_figure_tile(page, "Wrong words passed", json_figure_at(result, "words.silent"),
                   QUANTITY_COUNT, BASIS_COUNTED, "used or not");
  if (json_text_at(result, "reference.digest")[0])
    page_tile(page, "Digest", json_text_at(result, "reference.digest"), BASIS_UNSTATED,
              "without a fault");
}

void page_of_campaign(struct web_page *page, const json_t *result) {
  static const struct measure measures[] = {
      {"classes", "Classes", "class", "injected", "Share of injected faults", ink_of_class},
      {"outcomes", "Outcomes", "outcome", "trials", "Share of trials", ink_of_outcome},
      {"effects", "Effects", "effect", "trials", "Share of trials", ink_of_effect}};
  static const char *const groupings[] = {"kind", "region", "bit", "chip"};
  put_verdict(page, result);
  page_heading(page, "What the faults did");
  if (json_text_at(result, "faults.population")[0])
    page_text(page, "%s", json_text_at(result, "faults.population"));
  if (isfinite(json_figure_at(result, "tolerance")))
    page_text(page,
              "An effect is within tolerance if the loss is at most %g above the fault-free %g.",
              json_figure_at(result, "tolerance"), json_figure_at(result, "reference.loss"));
  for (size_t i = 0; i < COUNT_OF(measures); i++)
    put_totals(page, result, &measures[i]);
  for (size_t by = 0; by < COUNT_OF(groupings); by++)
    for (size_t i = 0; i < COUNT_OF(measures); i++)
      put_grouped(page, result, &measures[i], groupings[by]);
  page_put_hosts(page, result);
  page_put_setting(page, result);
}
