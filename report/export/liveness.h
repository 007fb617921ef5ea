/* When and where a run, campaign or sweep was last alive.
 *
 * One that is killed cannot say so, and leaves its result as `running`. Commands that show a result
 * therefore check that it still has an owner. */
#ifndef REPORT_EXPORT_LIVENESS_H
#define REPORT_EXPORT_LIVENESS_H

#include "base/json.h"

/* A time of day as RFC 3339 in UTC, such as 2026-03-01T12:00:05Z. Null for 0. */
json_t *liveness_time(double unix_s);

/* The `started_at` of a campaign or sweep: that of the `earlier` result which it carries on, or
 * `start_unix_s` if there is none. Null if an earlier result does not say. */
json_t *liveness_first_start(const json_t *earlier, double start_unix_s);

/* Sets `updated_at` and `updated_on` to this moment and this host. */
void liveness_stamp(json_t *result);

/* Makes a `running` result whose owner is gone say so, with when and where it was last alive. It
 * changes only the copy in memory. `file` is where the result was read from. Returns whether the
 * owner was gone. */
bool liveness_check(json_t **result, const char *file);

#endif
