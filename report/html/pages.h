/* What a report says of each kind of folder. It is made from the folder's files alone, and trusts
 * none of them. */
#ifndef REPORT_HTML_PAGES_H
#define REPORT_HTML_PAGES_H

#include "report/html/log_series.h"
#include "report/html/page.h"

bool page_of_run(struct web_page *page, const char *folder, const json_t *result,
                 struct error *error);
void page_of_campaign(struct web_page *page, const json_t *result);
void page_of_sweep(struct web_page *page, const json_t *sweep);

/* Fails for a probe that this version does not know. */
bool page_of_probe(struct web_page *page, const json_t *result, struct error *error);

/* Parts of a run's page. */
void page_put_bandwidth(struct web_page *page, const json_t *result, const struct history_log *log);
void page_put_loss(struct web_page *page, const struct history_log *log);
void page_put_timeline(struct web_page *page, const json_t *result, const json_t *timeline);
void page_put_recovery(struct web_page *page, const json_t *result, const struct history_log *log);
void page_put_class_tiles(struct web_page *page, const json_t *result,
                          const struct history_log *log);
void page_put_ranks(struct web_page *page, const json_t *result);

/* Parts that several kinds share. */
void page_put_troubles(struct web_page *page,
                       const json_t *result); /* error, bad hosts, warnings */
void page_put_hosts(struct web_page *page, const json_t *result);
void page_put_setting(struct web_page *page, const json_t *result);
void page_figure_tile(struct web_page *page, const char *label, double value,
                      enum quantity quantity, enum basis basis, const char *remark);

/* A row with one bar, or with a note that its value is unavailable. */
void chart_add_bar(struct chart *chart, const char *label, double value, enum ink ink);

extern const char *const class_titles[CLASS_COUNT];
enum ink ink_of_class(const char *name);
enum ink ink_of_outcome(const char *name);

/* A new array of the items in order of `key`, the greatest first; those without one come last. */
json_t *json_ranked(const json_t *items, double (*key)(const json_t *item));

#endif
