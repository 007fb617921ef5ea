/* result.json, made from a run's records. */
#ifndef REPORT_EXPORT_RESULT_H
#define REPORT_EXPORT_RESULT_H

#include "report/records/run_history.h"

enum { RESULT_SCHEMA = 1 };

/* `faults` are the merged ledger's, or NULL for the ranks' own counts so far. */
json_t *result_build(const struct run_record *run, const struct fault_counts *faults);

/* Turns a result into that of a run which failed, keeping its figures. */
void result_set_failure(json_t *result, const struct error *error);
void result_set_history(json_t *result, const struct run_history *history);
void result_set_faults(json_t *result, const struct fault_counts *counts);

/* Starts a result or a campaign's with what they share: schema, version and status. */
json_t *result_begin(enum ending ending, const struct error *error);

bool result_is_campaign(const json_t *result);
bool result_is_sweep(const json_t *result);
bool result_has_one_rank(const json_t *result);
bool result_is_running(const json_t *result);

/* A run that is still going, or was killed, gives CODE_SYSTEM: it has not succeeded. */
enum exit_code result_exit_code(const json_t *result);

#endif
