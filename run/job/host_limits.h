/* The limits that a burn-in holds its hosts to: the scenario's own, and a baseline's. */
#pragma once

#include "report/records/run_history.h"
#include "run/job/job.h"

/* Reads the result that hosts.baseline names. Fails unless that burn-in was accepted, and ran a job
 * that is like enough for its speeds to be compared. `*names` gets a new array of its hosts' names.
 */
bool baseline_read(const struct job *job, struct baseline *baseline, json_t **names,
                   struct error *error);

/* `history` gives the baseline, and how many hosts were listed. */
struct host_limits host_limits_resolve(const struct scenario *scenario,
                                       const struct run_history *history);
