/* Finds the reports that tell of one error. A host's error may be reported by firmware, the
 * machine-check handler, EDAC and a daemon, and a GPU's error comes as a burst of Xid lines. */
#ifndef FAULT_INJECT_LOG_MERGE_H
#define FAULT_INJECT_LOG_MERGE_H

#include "fault/inject/log_reports.h"

/* Afterwards each error is the one LINE_REPORT among its reports that is not a duplicate, and what
 * gives no fault and goes with no report is LINE_UNUSED. The order is again that of the file. */
void log_merge(struct log_reports *reports);

#endif
