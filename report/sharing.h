/* The result's figures on how ranks shared the model: messages, the cache, staleness and idle time.
 */
#ifndef REPORT_SHARING_H
#define REPORT_SHARING_H

#include "report/books.h"

void sharing_put(json_t *result, const struct books *books);

#endif
