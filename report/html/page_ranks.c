/* The part of a run's page that shows its ranks, the slowest first, however many there are. */
#include <math.h>

#include "report/html/pages.h"

enum { SHOWN_RANKS = 16 };

static void add_rank(struct chart *chart, const json_t *rank, const char *note) {
  chart_add_stack(chart, phrase_from_json(rank, "rank {rank}").text,
                  isnan(wording_busy_per_step_s(rank)) ? "n/a" : note, json_at(rank, "time"),
                  json_figure_at(rank, "steps"));
}

static void put_activities(struct web_page *page, const json_t *sorted) {
  /* The busy activities come first, so that busy times can be compared down the rows. */
  static const char *const activities[] = {"compute",  "memory",   "data",    "comm", "idle",
                                           "recovery", "overhead", "memtest", NULL};
  struct chart chart = {
      .name = {"ranks"},
      .title = {"Time by rank"},
      .caption = {"Busy time is compute, memory and data loading, and the slowest rank has the "
                  "most. A rank that was replaced shows only its current process."},
      .basis = BASIS_MEASURED,
      .y = {"Time per step", .quantity = QUANTITY_SECONDS},
      .columns = {.x = "rank", .y = "seconds_a_step"}};
  size_t count = json_array_size(sorted);
  for (const char *const *name = activities; *name; name++)
    if (json_at(json_at(json_array_get(sorted, 0), "time"), *name))
      chart_add_series(&chart, *name, STYLE_BAR, page_colour_of(*name));
  for (size_t i = 0; i + 1 < count && i + 1 < SHOWN_RANKS; i++)
    add_rank(&chart, json_array_get(sorted, i), i == 0 ? "slowest" : "");
  add_rank(&chart, json_array_get(sorted, count - 1), count > 1 ? "fastest" : "");
  if (count > SHOWN_RANKS)
    phrase_append(&chart.caption, " These are the %d slowest of %zu, and the fastest.",
                  SHOWN_RANKS - 1, count);
  page_chart(page, &chart);
}

static void put_all_ranks(struct web_page *page, const json_t *ranks, const json_t *slowest) {
  struct chart chart = {
      .name = {"ranks-busy"},
      .title = {"Busy time of every rank"},
      .caption = {"Where ranks share a point, the band reaches the fastest and the slowest."},
      .basis = BASIS_MEASURED,
      .x = {"Rank", .quantity = QUANTITY_COUNT, .tight = true},
      .y = {"Busy time per step", .quantity = QUANTITY_SECONDS},
      .columns = {"from_rank", "to_rank", "busy_s", "low_s", "high_s", "count"}};
  struct downsample busy = {0};
  for (size_t i = 0; i < json_array_size(ranks); i++) {
    const json_t *rank = json_array_get(ranks, i);
    downsample_add(&busy, json_figure_at(rank, "rank"), json_figure_at(rank, "rank"),
                   wording_busy_per_step_s(rank));
  }
  chart_add_downsampled(&chart, "busy", STYLE_LINE, COLOUR_BLUE, &busy);
  chart_add_single(&chart, phrase_from_json(slowest, "slowest: rank {rank}").text, STYLE_MARKERS,
                   COLOUR_RED, json_figure_at(slowest, "rank"), wording_busy_per_step_s(slowest));
  page_chart(page, &chart);
}

void page_put_ranks(struct web_page *page, const json_t *result) {
  static const struct page_column columns[] = {
      {"Rank", "rank", QUANTITY_TEXT},
      {"Host", "host", QUANTITY_TEXT},
      {"Role", "role", QUANTITY_TEXT},
      {"Stage", "stage", QUANTITY_TEXT},
      {"Replica", "replica", QUANTITY_TEXT},
      {"Steps", "steps", QUANTITY_COUNT},
      {"Busy", "busy_s", QUANTITY_SECONDS},
      {"While busy", "gbps", QUANTITY_GBPS},
      {"Peak RSS", "peak_rss_bytes", QUANTITY_BYTES},
      {"Errors not injected", "unexpected", QUANTITY_COUNT},
      {0}};
  static const struct page_column stragglers[] = {
      {"Rank", "rank", QUANTITY_TEXT},           {"Host", "host", QUANTITY_TEXT},
      {"Steps behind", "steps", QUANTITY_COUNT}, {"Last such step", "last_step", QUANTITY_COUNT},
      {"Time lost", "lost_s", QUANTITY_SECONDS}, {0}};
  const json_t *ranks = json_at(result, "ranks");
  if (json_array_size(ranks) == 0)
    return;
  json_t *sorted = page_sort_descending(ranks, wording_busy_per_step_s);
  page_heading(page, "Ranks");
  if (wording_slowest_rank(result).text[0])
    page_text(page, "The slowest is %s (measured).", wording_slowest_rank(result).text);
  put_activities(page, sorted);
  if (json_array_size(ranks) > SHOWN_RANKS)
    put_all_ranks(page, ranks, json_array_get(sorted, 0));
  page_table(page, "Stragglers (measured)", true, stragglers, json_at(result, "stragglers"));
  page_table(page, "Ranks, the slowest first (measured)", false, columns, sorted);
  json_decref(sorted);
}
