/* The contents of a report, for each kind of folder. A page is made from the folder's files alone,
 * any of which may be damaged or written by an earlier version. */
#pragma once

#include "report/html/page.h"
#include "report/html/time_series.h"
#include "report/text/wording.h"

/* These add members of their own to the JSON. A run's result is also updated from its logs. */
bool page_of_run(struct web_page *page, const char *folder, json_t *result, struct error *error);
void page_of_campaign(struct web_page *page, json_t *result);
void page_of_sweep(struct web_page *page, json_t *sweep);

/* Fails for a probe that this version does not know. */
bool page_of_probe(struct web_page *page, const json_t *result, struct error *error);

/* Parts of a run's page. */
void page_put_time_series(struct web_page *page, const char *folder, const json_t *result,
                          const struct time_series *log);
void page_put_ranks(struct web_page *page, const json_t *result);

/* Parts that several kinds of page share. */
void page_put_problems(struct web_page *page, const json_t *result); /* errors and warnings */
void page_put_hosts(struct web_page *page, const json_t *result);
void page_put_scenario(struct web_page *page, const json_t *result);

/* The label of a fault class's tile, such as "Corrected (CE)". */
struct phrase page_class_title(enum fault_class fault_class);

/* The colour that a fault class, an outcome, an effect or an activity has in every chart. */
enum chart_colour page_colour_of(const char *name);

/* Returns a new array of the items, the greatest `key` first. Items whose key is NaN come last. */
json_t *page_sort_descending(const json_t *items, double (*key)(const json_t *item));
