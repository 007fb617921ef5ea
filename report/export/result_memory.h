/* The result's figures on the memory system: modelled tiers, row buffers, miss counters and GPUs.
 */
#ifndef REPORT_EXPORT_RESULT_MEMORY_H
#define REPORT_EXPORT_RESULT_MEMORY_H

#include "report/records/run_history.h"

/* The result must have its `tiers` already. */
void memory_system_put(json_t *result, const struct run_history *history);

/* Adds a warning for each modelled tier that the machine could not keep up with, and for a
 * window of addresses that was not filled. */
void memory_system_warn(json_t *result);

#endif
