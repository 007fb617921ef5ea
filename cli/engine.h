/* Everything that one rank trains with, carved from one arena. Its parts point at one another, so
 * it must not move. */
#ifndef CLI_ENGINE_H
#define CLI_ENGINE_H

#include "cli/job.h"
#include "fault/recover/ladder.h"
#include "fault/recover/redundancy.h"
#include "memory/scrubber.h"
#include "workload/pipeline.h"

struct engine {
  struct stopwatch watch;
  struct memory memory;
  struct server server;
  struct pipeline pipeline;
  struct optimizer optimizer;
  struct loader loader;
  struct redundancy redundancy;
  struct scrubber scrubber;
  struct ladder ladder;
  uint64_t *pending; /* a bit for each round */
  uint8_t *window;   /* for snapshots */
  uint64_t window_bytes;
};

void engine_carve(struct engine *engine, const struct job *job, int rank, struct comm *comm,
                  struct arena *arena);

/* What a rank will hold, found by carving an arena that only measures. */
struct budget {
  uint64_t regions[REGION_COUNT];
  uint64_t check_bytes;
  uint64_t buffer_bytes; /* scratch, messages and tables: all that is not protected */
  uint64_t ledger_bytes; /* at most, for the originals of pages that wide faults strike */
  uint64_t snapshot_bytes;
  uint64_t arena_bytes;
  uint64_t state_bytes; /* regions and check bits */
  uint64_t total_bytes;
};

/* `rank` is any of the site's. A spare holds as much as the largest that it may replace. */
struct budget engine_budget(const struct job *job, int rank);

#endif
