/* After each step, and after any other work that they do together, the ranks combine their status.
 * Each rank then makes the same changes to its copy of the run's history, so the history outlives
 * any one rank. Functions here are collective over all ranks, unless they say otherwise. */
#pragma once

#include "run/rank/rank.h"

/* How often result.json is written again while the run goes on. */
#define PUBLISH_EVERY_NS (2 * NS_PER_S)

/* Saving the history between publications may take this much time at once; see publish_results.c.
 */
#define SAVE_BURST_NS (10 * NS_PER_S)

/* `status` says what the work achieved, and this adds the rank's counters and flags. If any rank
 * has failed or lost its state, it sets run.ending. */
void status_exchange(struct rank *rank, struct rank_status status);

/* Waits until rank 0 has written its logs and results. Call it before timing a step or a
 * checkpoint, or the other ranks would wait for that inside the timed work. */
void status_wait_for_output(struct rank *rank);

/* Call it on taking over the history of a rank that has finished `count` exchanges. That history
 * may hold counters of ours from an exchange that failed here. Not collective. */
void status_catch_up(struct rank *rank, uint64_t count);

/* Returns true if no rank has a failure. Otherwise it ends the run with the first. */
bool status_agree_no_failure(struct rank *rank);

/* The mean loss in the last exchange, or NaN if the back end has none. Not collective. */
double status_training_loss(const struct rank *rank);
