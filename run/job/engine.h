/* Everything that one rank trains with, carved from its arenas. Its parts point at one another, so
 * it must not move. */
#ifndef RUN_JOB_ENGINE_H
#define RUN_JOB_ENGINE_H

#include "comm/ps/gradient_reducer.h"
#include "fault/recover/ladder.h"
#include "fault/recover/redundancy.h"
#include "memory/scrubber.h"
#include "run/job/job.h"
#include "workload/compute/embedding.h"
#include "workload/optimizer/async_push.h"
#include "workload/parallel/pipeline.h"

struct engine {
  uint64_t step; /* in progress or last finished, counted from the start of the trial */
  struct stopwatch watch;
  struct memory memory;
  struct server server;
  struct cache cache; /* this and the next three, if the job has a use for them */
  struct reducer reducer;
  struct pushes pushes;
  struct embedding embedding;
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

/* A region that lies on a tier, or that others map too, has an arena apart. */
struct arenas {
  struct arena common;
  struct arena apart[REGION_COUNT];
  struct backing weights; /* if they are lent */

  /* Under cuda: the regions, and the buffers that go with them. */
  struct arena on_gpu, wire;
  struct gpu *gpu;
};

void engine_allocate(struct engine *engine, const struct job *job, int rank, struct comm *comm,
                     struct arenas *arenas);

/* Forgets every copy and letter, as all ranks must at once. The state is at `step`. */
void engine_reset_step(struct engine *engine, uint64_t step);

/* For comm's `on_poll`. */
bool engine_serve(void *engine);

/* What a rank will hold, found by carving arenas that only measure. Weights that it borrows count
 * only in `apart_bytes`. */
struct budget {
  uint64_t regions[REGION_COUNT];
  uint64_t check_bytes;
  uint64_t buffer_bytes; /* scratch, messages and tables: all that is not protected */
  uint64_t ledger_bytes; /* at most, for the originals of pages that wide faults strike */
  uint64_t snapshot_bytes;
  uint64_t directory_bytes;                         /* of the buffers */
  uint64_t common_bytes, apart_bytes[REGION_COUNT]; /* of the arenas */
  uint64_t gpu_bytes, wire_bytes;
  uint64_t device_bytes; /* of the total, on a GPU or in DAX devices */
  bool borrows;
  uint64_t state_bytes; /* regions and check bits */
  uint64_t total_bytes;
};

/* `rank` is any of the site's. A spare holds as much as the largest that it may replace. */
struct budget engine_budget(const struct job *job, int rank);

#endif
