/* Groups of rows that several summaries have. Each function writes nothing if the result or plan
 * has nothing for it. */
#ifndef REPORT_TEXT_SUMMARY_PARTS_H
#define REPORT_TEXT_SUMMARY_PARTS_H

#include "report/text/summary.h"
#include "report/text/wording.h"

void summary_show_job(FILE *out, const json_t *result);
void summary_show_dates(FILE *out, const json_t *result); /* only if the run has not ended well */
void summary_show_tiers(FILE *out, const json_t *result);
void summary_show_fault_sources(FILE *out, const json_t *result);
void summary_show_hosts(FILE *out, const json_t *result);
void summary_show_warnings(FILE *out, const json_t *result);

#endif
