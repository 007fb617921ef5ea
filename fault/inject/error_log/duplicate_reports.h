/* Merges the reports that describe the same error. A host's error may be reported by firmware, the
 * machine-check handler, EDAC and a daemon, and a GPU's error comes as a burst of Xid lines. */
#ifndef FAULT_INJECT_ERROR_LOG_DUPLICATE_REPORTS_H
#define FAULT_INJECT_ERROR_LOG_DUPLICATE_REPORTS_H

#include "fault/inject/error_log/error_reports.h"

/* Afterwards each error has exactly one LINE_REPORT that is not marked as a duplicate. Lines that
 * give no fault and accompany no report become LINE_UNUSED. The order of the reports is
 * unchanged. */
void duplicate_reports_merge(struct error_reports *reports);

#endif
