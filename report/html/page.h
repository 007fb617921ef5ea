/* A report being put together: one page of HTML that needs nothing outside itself, and each of its
 * figures as SVG and CSV. All text given to these functions is escaped, and no part of the page
 * grows without bound. Running out of memory is remembered, and fails page_publish(). */
#ifndef REPORT_HTML_PAGE_H
#define REPORT_HTML_PAGE_H

#include "base/json.h"
#include "report/html/chart.h"

#define PAGE_FILE "report.html"

/* Near the start of every page and SVG, by which they are known as ours. */
#define PAGE_MARK "<!-- Written by trainmem report, which may replace it. -->"

struct page_figure {
  char name[112];
  char *svg, *csv;
};

struct web_page {
  FILE *out;
  char *html;
  size_t html_bytes;
  struct page_figure *figures;
  size_t figure_count;
  const char *grid; /* of tiles or figures, while one is open */
  bool out_of_memory;
};

/* The page must not move. Free it either way. */
bool page_begin(struct web_page *page, const char *kind, const char *folder, struct error *error);
void page_free(struct web_page *page);

enum tone { TONE_GOOD, TONE_DOUBTFUL, TONE_BAD };

void page_verdict(struct web_page *page, enum tone tone, const char *status, const char *meaning);
void page_notice(struct web_page *page, enum tone tone, const char *label, const char *text);
void page_heading(struct web_page *page, const char *text);
void page_text(struct web_page *page, const char *format, ...) PRINTF_LIKE(2);
void page_tile(struct web_page *page, const char *label, const char *value, enum basis basis,
               const char *remark);

/* Frees the chart. One that has no data is left out, and gives false. */
bool page_chart(struct web_page *page, struct chart *chart);

struct page_column {
  const char *title, *path;
  enum quantity quantity;
};

enum { PAGE_TABLE_ROWS = 500 };

/* The columns end with a NULL title, and those that no row has are left out. */
void page_table(struct web_page *page, const char *title, bool unfolded,
                const struct page_column *columns, const json_t *rows);

/* Every value within an object, by its dotted path. */
void page_facts(struct web_page *page, const char *title, const json_t *object);

/* Ends the page, and writes it and, unless `export_to` is "", its figures. It writes nothing if
 * a file that is not ours is in the way of any of them. */
bool page_publish(struct web_page *page, const char *folder, const char *export_to,
                  struct error *error);
struct path page_figure_path(const char *export_to, const struct page_figure *figure,
                             const char *extension);

/* For page_publish(). */
bool page_end(struct web_page *page, struct error *error);

#endif
