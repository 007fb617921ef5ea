/* Combines the ranks' status by all-reduces of a fixed size, so that what a rank sends, receives
 * and computes does not grow with the number of ranks. All sums are of integers, and so do not
 * depend on the order in which a transport adds. */
#pragma once

#include "run/rank/rank.h"

/* The buffer for exchange.sums, which the caller frees with free(). */
struct status_sums *status_sums_create(const struct job *job);

/* Collective: combines every rank's `status`, and how far its counters have risen from
 * exchange.reported to exchange.submitted. If totals->has_details, it also fills exchange.details.
 * It changes nothing in the run's history, and returns false if a rank has died. */
bool status_reduce(struct rank *rank, struct rank_status status, struct status_totals *totals);
