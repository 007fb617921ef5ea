/* sweep.json: a row for each combination, which holds its runs and sums them up. It is all that a
 * sweep needs to carry on, and all that its tables are made from. */
#ifndef REPORT_EXPORT_SWEEP_ROWS_H
#define REPORT_EXPORT_SWEEP_ROWS_H

#include "base/json.h"

enum { SWEEP_SCHEMA = 1 };

struct sweep_figure {
  const char *name;
  const char *source; /* in result.json; an object there is added up */
};
extern const struct sweep_figure sweep_figures[]; /* ends with a NULL name */

/* What a row keeps of a run. `folder` is NULL for one that wrote nothing. */
json_t *sweep_run_of(const json_t *result, const char *folder);

/* Sets a row's status, digest and figures from its runs. */
void sweep_row_sum_up(json_t *row);

size_t sweep_count_runs(const json_t *sweep);

enum sweep_message { SWEEP_ERRORS, SWEEP_SUSPICIONS, SWEEP_WARNINGS };

/* Returns a new object that maps each distinct message of one kind to the numbers of the rows that
 * have it, counted from 1. A row's warnings are those of its first run. */
json_t *sweep_collect_messages(const json_t *sweep, enum sweep_message kind);

bool sweep_read(const char *folder, json_t **sweep, struct error *error);

#endif
