/* What the pages of several kinds have in common. */
#include <math.h>
#include <stdlib.h>

#include "base/text.h"
#include "report/html/pages.h"
#include "report/text/wording.h"

enum { MOST_WARNINGS = 20, MOST_BAD_HOSTS = 8 };

void page_figure_tile(struct web_page *page, const char *label, double value,
                      enum quantity quantity, enum basis basis, const char *remark) {
  bool known = isfinite(value);
  page_tile(page, label, quantity_show(value, quantity).text, known ? basis : BASIS_UNSTATED,
            known ? remark : "");
}

void chart_add_bar(struct chart *chart, const char *label, double value, enum ink ink) {
  struct chart_series *series = chart->series;
  while (series < chart->series + chart->series_count && series->ink != ink)
    series++;
  if (series == chart->series + chart->series_count) {
    series = chart_add_series(chart, chart->name, STROKE_BAR, ink);
    series->legend = "";
  }
  double row = chart_add_row(chart, label, quantity_show(value, chart->y.quantity).text);
  chart_add(chart, series, chart_point(row, value));
}

const char *const class_titles[] = {"Masked", "Corrected (CE)", "Detected, uncorrectable (DUE)",
                                    "Silent corruption (SDC)"};

enum ink ink_of_class(const char *name) {
  static const enum ink inks[CLASS_COUNT] = {INK_SKY, INK_BLUE, INK_PURPLE, INK_RED};
  int fault_class = text_find(fault_class_names, name);
  return fault_class < 0 ? INK_GREY : inks[fault_class];
}

enum ink ink_of_outcome(const char *name) {
  static const enum ink inks[OUTCOME_COUNT] = {INK_BLUE, INK_GREEN,  INK_PURPLE, INK_RED,
                                               INK_SKY,  INK_ORANGE, INK_YELLOW};
  int outcome = text_find(outcome_names, name);
  return outcome < 0 ? INK_GREY : inks[outcome];
}

struct keyed {
  double key;
  size_t index;
};

static int compare_keyed(const void *left, const void *right) {
  const struct keyed *a = left;
  const struct keyed *b = right;
  if (a->key != b->key)
    return a->key > b->key ? -1 : 1;
  return (a->index > b->index) - (a->index < b->index);
}

json_t *json_ranked(const json_t *items, double (*key)(const json_t *item)) {
  size_t count = json_array_size(items);
  struct keyed *order = calloc(count + 1, sizeof *order);
  if (!order)
    return NULL;
  for (size_t i = 0; i < count; i++)
    order[i] = (struct keyed){fmax(key(json_array_get(items, i)), -INFINITY), i};
  qsort(order, count, sizeof *order, compare_keyed);
  json_t *ranked = json_array();
  for (size_t i = 0; i < count; i++)
    json_array_append(ranked, json_array_get(items, order[i].index));
  free(order);
  return ranked;
}

static double is_in_doubt(const json_t *host) {
  return json_text_at(host, "reason")[0] != '\0';
}

static void put_bad_hosts(struct web_page *page, const json_t *hosts) {
  size_t count = 0;
  for (size_t i = 0; i < json_array_size(hosts); i++) {
    const json_t *host = json_array_get(hosts, i);
    char label[256];
    text_format(label, sizeof label, "Host %s is %s", json_text_at(host, "name"),
                json_text_at(host, "verdict"));
    if (is_in_doubt(host) && ++count <= MOST_BAD_HOSTS)
      page_notice(page, TONE_DOUBTFUL, label, json_text_at(host, "reason"));
  }
  if (count > MOST_BAD_HOSTS)
    page_text(page, "%zu more hosts are in doubt: see their verdicts below.",
              count - MOST_BAD_HOSTS);
}

void page_put_troubles(struct web_page *page, const json_t *result) {
  const json_t *warnings = json_at(result, "warnings");
  struct phrase unattributed = wording_unattributed_losses(result);
  if (json_text_at(result, "error")[0])
    page_notice(page, TONE_BAD, "Error", json_text_at(result, "error"));
  put_bad_hosts(page, json_at(result, "hosts"));
  if (unattributed.text[0])
    page_notice(page, TONE_DOUBTFUL, "No host is cleared", unattributed.text);
  for (size_t i = 0; i < json_array_size(warnings) && i < MOST_WARNINGS; i++)
    if (json_is_string(json_array_get(warnings, i)))
      page_notice(page, TONE_DOUBTFUL, "Warning", json_string_value(json_array_get(warnings, i)));
  if (json_array_size(warnings) > MOST_WARNINGS)
    page_text(page, "%zu more warnings are left out.", json_array_size(warnings) - MOST_WARNINGS);
}

static double slowness(const json_t *host) {
  return -json_figure_at(host, "gbps");
}

static void put_host_speeds(struct web_page *page, const json_t *hosts) {
  struct chart chart = {.basis = BASIS_MEASURED,
                        .in_rows = true,
                        .y = {"Bandwidth", .quantity = QUANTITY_GBPS},
                        .columns = {NULL, "host", "gbps"}};
  chart_describe(&chart, "hosts", "Bandwidth by host",
                 "Useful bytes over busy time, beside what plain kernels reach there. The slowest "
                 "host is first.");
  struct chart_series *busy = chart_add_series(&chart, "while busy", STROKE_BAR, INK_BLUE);
  struct chart_series *ceiling = chart_add_series(&chart, "ceiling", STROKE_DOT, INK_BLACK);
  json_t *ranked = json_ranked(hosts, slowness);
  for (size_t i = 0; i < json_array_size(ranked); i++) {
    const json_t *host = json_array_get(ranked, i);
    double row = chart_add_row(&chart, json_text_at(host, "name"), json_text_at(host, "verdict"));
    chart_add(&chart, busy, chart_point(row, json_figure_at(host, "gbps")));
    if (isfinite(json_figure_at(host, "gbps")))
      chart_add(&chart, ceiling, chart_point(row, json_figure_at(host, "ceiling_gbps")));
  }
  json_decref(ranked);
  page_chart(page, &chart);
}

void page_put_hosts(struct web_page *page, const json_t *result) {
  static const struct page_column columns[] = {
      {"Host", "name", QUANTITY_TEXT},
      {"Verdict", "verdict", QUANTITY_TEXT},
      {"Reason", "reason", QUANTITY_TEXT},
      {"Ranks", "ranks", QUANTITY_COUNT},
      {"While busy", "gbps", QUANTITY_GBPS},
      {"Ceiling", "ceiling_gbps", QUANTITY_GBPS},
      {"Memory covered", "covered_fraction", QUANTITY_SHARE},
      {"Unexpected errors", "unexpected", QUANTITY_COUNT},
      {"EDAC corrected", "edac_ce", QUANTITY_COUNT},
      {"EDAC uncorrected", "edac_ue", QUANTITY_COUNT},
      {"Lost ranks", "lost_ranks", QUANTITY_COUNT},
      {"Digest", "digest", QUANTITY_TEXT},
      {0}};
  const json_t *hosts = json_at(result, "hosts");
  size_t count = json_array_size(hosts);
  size_t blind = 0;
  if (count == 0)
    return;
  page_heading(page, "Hosts");
  if (count > 1)
    put_host_speeds(page, hosts);
  json_t *ranked = json_ranked(hosts, is_in_doubt);
  page_table(page, "Verdicts (rates measured, errors counted)", count <= CHART_ROWS, columns,
             ranked);
  json_decref(ranked);
  for (size_t i = 0; i < count; i++)
    blind += !json_is_number(json_at(json_array_get(hosts, i), "edac_ce"));
  if (blind)
    page_text(page, "Hosts with no EDAC counters, whose own errors could not be seen: %zu of %zu.",
              blind, count);
}

void page_put_setting(struct web_page *page, const json_t *result) {
  page_heading(page, "Scenario and machine");
  page_facts(page, "Scenario", json_at(result, "scenario"));
  page_facts(page, "Settings", json_at(result, "settings"));
  page_facts(page, "Model", json_at(result, "model"));
  page_facts(page, "Machine", json_at(result, "machine"));
  if (json_text_at(result, "version")[0])
    page_text(page, "The results are from trainmem %s.", json_text_at(result, "version"));
}
