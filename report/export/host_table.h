/* A result's hosts as something to act on: in order of their verdicts, as CSV, and as a hostlist of
 * those that failed. The result may be damaged, or of an earlier version. */
#pragma once

#include "base/json_util.h"

/* Returns a new array of the hosts, the worst first: by verdict, then errors, then bandwidth. */
json_t *host_table_worst_first(const json_t *result);

/* The hosts whose verdict is not `ok`, in the form that scontrol takes. The caller frees it. */
char *host_table_failed_hostlist(const json_t *result);

/* Writes HOSTS_CSV and FAILED_HOSTS_FILE. */
bool host_table_publish(const char *folder, const json_t *result, bool skip_sync,
                        struct error *error);
