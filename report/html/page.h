/* Builds a report in memory: one self-contained HTML page, and each of its figures as SVG and CSV.
 * All text given to these functions is escaped, and no part of the page grows without bound. */
#pragma once

#include "base/json_util.h"
#include "report/html/chart.h"

/* Every page and SVG has this near its start, so that a later report may replace it. */
#define PAGE_MARK "<!-- Written by trainmem report, which may replace it. -->"

struct web_page {
  FILE *out;
  char *html;
  size_t html_bytes;
  json_t *figures;  /* maps each figure's name to the contents of its files, as {svg, csv} */
  const char *grid; /* the CSS class of the open grid of tiles or figures, or "" */
};

/* The struct must stay at its address.  */
void page_begin(struct web_page *page, const char *kind, const char *folder);
void page_end(struct web_page *page); /* `html` is valid after this */
void page_free(struct web_page *page);

enum tone { TONE_GOOD, TONE_DOUBTFUL, TONE_BAD };

/* The banner at the top of a page. */
void page_verdict(struct web_page *page, enum tone tone, const char *status, const char *meaning);
void page_notice(struct web_page *page, enum tone tone, const char *label, const char *text);
/* A command for the reader to copy. It is never cut short, which would change its meaning. */
void page_command(struct web_page *page, const char *label, const char *command);
void page_heading(struct web_page *page, const char *text);
void page_text(struct web_page *page, const char *format, ...) PRINTF_LIKE(2);

/* A tile shows one headline figure. A value of "n/a" gets no basis and no remark. */
void page_tile(struct web_page *page, const char *label, const char *value, enum basis basis,
               const char *remark);

/* Adds the chart and frees it. A chart that has no data is left out, and gives false. */
bool page_chart(struct web_page *page, struct chart *chart);

struct page_column {
  const char *title, *path;
  enum quantity quantity;
};

/* Adds a collapsible table of the JSON objects in `rows`. The columns end with a NULL title, and
 * those that no row has a value for are left out. */
void page_table(struct web_page *page, const char *title, bool unfolded,
                const struct page_column *columns, const json_t *rows);

/* Adds a collapsed table of every value within an object, by its dotted path. */
void page_key_values(struct web_page *page, const char *title, json_t *object);
