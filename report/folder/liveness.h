/* Records when and where a run, campaign or sweep was last alive, and detects that it has died.
 *
 * A killed process leaves its result as `running`. Commands that show a result therefore check that
 * something still holds the folder's lock. */
#pragma once

#include "base/json_util.h"

/* The `started_at` of a campaign or sweep: that of the `earlier` result that it resumes, or
 * `start_unix_s` if there is none. It is null if the earlier result does not say. */
json_t *liveness_first_start(const json_t *earlier, double start_unix_s);

/* Sets `updated_at` and `updated_on` to this moment and this host. */
void liveness_stamp(json_t *result);

/* If the result is `running` but its owner is gone, marks the copy in memory as ended, with when
 * and where it was last alive, and returns true. `file` is where the result was read from, and is
 * not changed. */
bool liveness_check(json_t **result, const char *file);
