/* The work that a rank does between two votes. loop.c puts it in order, and sees to damage. */
#ifndef RUN_RANK_TASKS_H
#define RUN_RANK_TASKS_H

#include "run/rank/rank.h"

/* A step is those of the first five that apply to the job. */
enum task {
  TASK_PULL,   /* without a cache. Done again for the rounds whose weights did not arrive */
  TASK_PASSES, /* and the sums of their gradients. Done again in full, since they add up in order */
  TASK_MOMENTS, /* with a cache. This and the next are done again for blocks not yet at the step */
  TASK_UPDATE,
  TASK_PUBLISH, /* with a cache */
  TASK_DIGEST,
  TASK_SNAPSHOT,
  TASK_MEET, /* of asynchronous ranks */
  TASK_COUNT
};

bool task_applies(const struct rank *rank, enum task task);

/* All ranks together. `again` says that an earlier try has left something that the step keeps. It
 * returns the digest's term, for that task. */
uint64_t task_perform(struct rank *rank, enum task task, bool again);

/* Whether the passes must be run again. */
bool task_is_spoiled(const struct rank *rank, enum task task);

/* A worker's operations. `steps_ahead` are those that it has finished and not yet tallied. */
void task_run_schedule(struct rank *rank, uint64_t steps_ahead);

/* Catches up with the scrubber's pace, given how many steps are done that are not yet tallied. */
void task_scrub(struct rank *rank, double steps_ahead);

/* Counts how stale the weights of a finished step were. */
void task_count_staleness(struct rank *rank);

struct traffic_marks {
  struct traffic_mark work;
  uint64_t mirror_bytes, cache_bytes;
};
struct traffic_marks task_mark_traffic(const struct rank *rank);

/* Counts the traffic since the marks as protection and replay, but for the useful part, which it
 * returns. */
uint64_t task_account(struct rank *rank, struct traffic_marks marks, bool finished);

#endif
