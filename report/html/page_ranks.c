/* A run's ranks, the slowest first, however many there are. */
#include <inttypes.h>
#include <math.h>

#include "base/clock.h"
#include "base/text.h"
#include "report/html/pages.h"

enum { SHOWN_RANKS = 16 };

static double per_step(const json_t *rank, double seconds) {
  return json_count_at(rank, "steps") ? seconds / json_figure_at(rank, "steps") : NAN;
}

static double busy_per_step(const json_t *rank) {
  return per_step(rank, json_figure_at(rank, "busy_s"));
}

static void name_slowest(struct web_page *page, const json_t *ranked) {
  const json_t *slowest = json_array_get(ranked, 0);
  size_t count = 0;
  char place[48] = "a server";
  while (isfinite(busy_per_step(json_array_get(ranked, count))))
    count++;
  if (count < 2)
    return;
  double median = (busy_per_step(json_array_get(ranked, count / 2)) +
                   busy_per_step(json_array_get(ranked, (count - 1) / 2))) /
                  2;
  if (json_is_integer(json_at(slowest, "stage")))
    text_format(place, sizeof place, "stage %" PRIu64, json_count_at(slowest, "stage"));
  page_text(page,
            "The slowest is rank %" PRIu64 " (%s) on %s: busy for %s a step, which is %s of the "
            "median rank's time (measured).",
            json_count_at(slowest, "rank"), place, json_text_at(slowest, "host"),
            quantity_show(busy_per_step(slowest), QUANTITY_SECONDS).text,
            quantity_show(busy_per_step(slowest) / median, QUANTITY_SHARE).text);
}

static void add_rank(struct chart *chart, const json_t *rank, const char *note) {
  char label[48];
  text_format(label, sizeof label, "rank %" PRIu64, json_count_at(rank, "rank"));
  double row = chart_add_row(chart, label, isnan(busy_per_step(rank)) ? "n/a" : note);
  for (size_t i = 0; i < chart->series_count; i++)
    chart_add(chart, &chart->series[i],
              chart_point(row, per_step(rank, json_figure_at(json_at(rank, "time"),
                                                             chart->series[i].name))));
}

static void put_activities(struct web_page *page, const json_t *ranked) {
  /* What counts as busy comes first, so that its end can be compared down the rows. */
  static const enum activity order[ACTIVITY_COUNT] = {ACTIVITY_COMPUTE, ACTIVITY_MEMORY,
                                                      ACTIVITY_DATA,    ACTIVITY_COMM,
                                                      ACTIVITY_IDLE,    ACTIVITY_RECOVERY};
  struct chart chart = {.basis = BASIS_MEASURED,
                        .in_rows = true,
                        .y = {"Time a step", .quantity = QUANTITY_SECONDS},
                        .columns = {NULL, "rank", "seconds_a_step"}};
  size_t count = json_array_size(ranked);
  chart_describe(&chart, "ranks", "Time by rank",
                 "Of the process that now holds each rank. The slowest is the one that is busy for "
                 "longest, in compute, memory and data.");
  for (int i = 0; i < ACTIVITY_COUNT; i++)
    chart_add_series(&chart, activity_names[order[i]], STROKE_BAR, (enum ink)order[i]);
  if (json_at(json_array_get(ranked, 0), "time.overhead"))
    chart_add_series(&chart, "overhead", STROKE_BAR, INK_GREY);
  for (size_t i = 0; i < count; i++)
    if (i + 1 < SHOWN_RANKS || i + 1 == count)
      add_rank(&chart, json_array_get(ranked, i),
               count == 1       ? ""
               : i == 0         ? "slowest"
               : i + 1 == count ? "fastest"
                                : "");
  if (count > SHOWN_RANKS)
    text_append(chart.caption, sizeof chart.caption,
                " These are the %d slowest of %zu, and the fastest.", SHOWN_RANKS - 1, count);
  page_chart(page, &chart);
}

static void put_all_ranks(struct web_page *page, const json_t *ranks, const json_t *slowest) {
  struct chart chart = {.basis = BASIS_MEASURED,
                        .x = {"Rank", .quantity = QUANTITY_COUNT, .tight = true},
                        .y = {"Busy time a step", .quantity = QUANTITY_SECONDS},
                        .columns = {"from_rank", "to_rank", "busy_s", "low_s", "high_s", "count"}};
  struct downsample busy = {0};
  char name[64];
  chart_describe(&chart, "ranks-busy", "Busy time of every rank",
                 "Where ranks share a point, the band reaches the fastest and the slowest.");
  for (size_t i = 0; i < json_array_size(ranks); i++) {
    const json_t *rank = json_array_get(ranks, i);
    downsample_add(&busy, json_figure_at(rank, "rank"), json_figure_at(rank, "rank"),
                   busy_per_step(rank));
  }
  struct chart_series *series = chart_add_series(&chart, "busy", STROKE_LINE, INK_BLUE);
  series->gap = 1;
  chart_add_thinned(&chart, series, &busy);
  text_format(name, sizeof name, "slowest: rank %" PRIu64, json_count_at(slowest, "rank"));
  chart_add(&chart, chart_add_series(&chart, name, STROKE_MARKERS, INK_RED),
            chart_point(json_figure_at(slowest, "rank"), busy_per_step(slowest)));
  page_chart(page, &chart);
}

void page_put_ranks(struct web_page *page, const json_t *result) {
  static const struct page_column columns[] = {{"Rank", "rank", QUANTITY_TEXT},
                                               {"Host", "host", QUANTITY_TEXT},
                                               {"Role", "role", QUANTITY_TEXT},
                                               {"Stage", "stage", QUANTITY_TEXT},
                                               {"Replica", "replica", QUANTITY_TEXT},
                                               {"Steps", "steps", QUANTITY_COUNT},
                                               {"Busy", "busy_s", QUANTITY_SECONDS},
                                               {"While busy", "gbps", QUANTITY_GBPS},
                                               {"Peak memory", "peak_rss_bytes", QUANTITY_BYTES},
                                               {"Unexpected errors", "unexpected", QUANTITY_COUNT},
                                               {0}};
  static const struct page_column stragglers[] = {
      {"Rank", "rank", QUANTITY_TEXT},           {"Host", "host", QUANTITY_TEXT},
      {"Steps behind", "steps", QUANTITY_COUNT}, {"The last", "last_step", QUANTITY_COUNT},
      {"Time lost", "lost_s", QUANTITY_SECONDS}, {0}};
  const json_t *ranks = json_at(result, "ranks");
  if (json_array_size(ranks) == 0)
    return;
  json_t *ranked = json_ranked(ranks, busy_per_step);
  page_heading(page, "Ranks");
  name_slowest(page, ranked);
  put_activities(page, ranked);
  if (json_array_size(ranks) > SHOWN_RANKS)
    put_all_ranks(page, ranks, json_array_get(ranked, 0));
  page_table(page, "Stragglers (measured)", true, stragglers, json_at(result, "stragglers"));
  page_table(page, "Ranks, the slowest first (measured)", false, columns, ranked);
  json_decref(ranked);
}
