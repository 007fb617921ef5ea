/* Turns a machine's error log into a fault trace, as docs/error-logs.md describes. error_reports.c
 * finds the reports in the log, and duplicate_reports.c merges the reports of one error. */
#ifndef FAULT_INJECT_ERROR_LOG_LOG_TO_FAULTS_H
#define FAULT_INJECT_ERROR_LOG_LOG_TO_FAULTS_H

#include "fault/inject/fault_trace.h"

/* Reads a log, and spaces its faults evenly over `steps`. The faults have no place yet: `offset` is
 * a hash of the logged address, and so is equal for repeats of one address. */
bool fault_trace_from_log(struct fault_trace *trace, const char *name, uint64_t steps,
                          struct error *error);

/* Writes a sentence that counts a log's unused lines and names the first few. */
void fault_trace_describe_unused(const struct fault_trace *trace, char *out, size_t size);

#endif
