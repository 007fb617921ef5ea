/* The result's figures on the memory system: modelled tiers, row buffers, miss counters and GPUs.
 */
#ifndef REPORT_MEMORY_SYSTEM_H
#define REPORT_MEMORY_SYSTEM_H

#include "report/books.h"

/* The result must have its `tiers` already. */
void memory_system_put(json_t *result, const struct books *books);

/* Adds a warning for each modelled tier that the machine could not keep up with, and for a
 * window of addresses that was not filled. */
void memory_system_warn(json_t *result);

#endif
