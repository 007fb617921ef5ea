/* Everything that one rank trains with, carved from one arena. Its parts point at one another, so
 * it must not move. */
#ifndef CLI_ENGINE_H
#define CLI_ENGINE_H

#include "cli/job.h"
#include "fault/recover/ladder.h"
#include "fault/recover/mirror.h"
#include "workload/pipeline.h"

struct engine {
  struct stopwatch watch;
  struct memory memory;
  struct server server;
  struct pipeline pipeline;
  struct optimizer optimizer;
  struct loader loader;
  struct mirror mirror;
  struct ladder ladder;
  uint64_t *pending; /* a bit for each round */
};

void engine_carve(struct engine *engine, const struct job *job, int rank, struct comm *comm,
                  struct arena *arena);

/* What a rank will hold, found by carving an arena that only measures. */
struct footprint {
  uint64_t regions[REGION_COUNT];
  uint64_t check_bytes;
  uint64_t buffer_bytes; /* scratch, messages and tables: all that is not protected */
  uint64_t state_bytes;  /* regions and check bits */
  uint64_t total_bytes;
};
struct footprint engine_footprint(const struct job *job, int rank);

#endif
