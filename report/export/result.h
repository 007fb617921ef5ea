/* Builds a run's result.json from its records. docs/reference/results.md defines every field. */
#pragma once

#include "report/export/result_common.h"
#include "report/records/run_history.h"

/* Starts the result of a run or a campaign with its schema, version and status. */
json_t *result_begin(enum ending ending, const struct error *error);

/* Builds the whole result. `faults` are the counts from the merged fault journals, or NULL to use
 * the ranks' own counts so far. */
json_t *result_build(const struct run_record *run, const struct fault_counts *faults);

/* These update parts of a stored result, for a run that died before it could do so itself. */
void result_set_history(json_t *result, const struct run_history *history);
void result_set_faults(json_t *result, const struct fault_counts *counts);

/* The part of result_set_history() that describes the cache, the links and the hardware. */
void result_set_counters(json_t *result, const struct run_stats *stats);

/* Returns an object that maps each of `count` names to its value. */
json_t *result_named_counts(const char *const *names, const uint64_t *values, size_t count);
