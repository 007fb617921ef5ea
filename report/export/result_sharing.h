/* The result's figures on how ranks shared the model: messages, the cache, staleness and idle time.
 */
#ifndef REPORT_EXPORT_RESULT_SHARING_H
#define REPORT_EXPORT_RESULT_SHARING_H

#include "report/records/run_history.h"

void sharing_put(json_t *result, const struct run_history *history);

#endif
