/* The sections of result.json that come from the ranks' summed counters: the parameter cache and
 * its messages, staleness, memory tiers, DRAM row buffers, CPU miss counters and GPUs. */
#ifndef REPORT_EXPORT_RESULT_COUNTERS_H
#define REPORT_EXPORT_RESULT_COUNTERS_H

#include "report/records/run_history.h"

/* The result must already have its `tiers` and `gpu`, which this adds measurements to. */
void result_counters_put(json_t *result, const struct run_history *history);

/* Adds a warning for each modelled tier that the machine could not keep up with, and one if the
 * address trace is shorter than was asked for. */
void result_counters_warn(json_t *result);

#endif
