/* The parts that one rank trains with: its memory, its side of the parameter server, the pipeline,
 * the optimizer and redundancy. They point at one another, so an engine must not be moved. */
#pragma once

#include "comm/ps/gradient_reducer.h"
#include "comm/ps/refetch.h"
#include "fault/detect/operation_checks.h"
#include "fault/detect/spike.h"
#include "fault/recover/ladder.h"
#include "fault/recover/redundancy.h"
#include "memory/memtest/memtest.h"
#include "memory/scrubber.h"
#include "run/job/job.h"
#include "workload/compute/core_test.h"
#include "workload/compute/embedding_workload.h"
#include "workload/optimizer/async_push.h"
#include "workload/parallel/pipeline.h"

struct engine {
  uint64_t step; /* in progress or last finished, counted from the start of the trial */
  struct stopwatch watch;
  struct memory memory;
  struct server server;
  struct cache cache; /* the cache, reducer, pushes and embedding stay zeroed if unused */
  struct reducer reducer;
  struct async_push pushes;
  struct embedding embedding;
  struct arithmetic arithmetic;
  struct pipeline pipeline;
  struct optimizer optimizer;
  double clip; /* the longest gradient that is applied as it is, or 0 for any */
  struct operation_checks checks;
  struct spike_history spikes;
  struct loader loader;
  struct redundancy redundancy;
  struct scrubber scrubber;
  struct memtest memtest; /* like the core test, zeroed if memtest.rounds is off */
  struct core_test core_test;
  struct refetcher refetcher;
  struct ladder ladder;
  uint64_t *pending; /* a bit for each round that a retry must repeat */
  uint8_t *window;   /* the buffer for checkpoint snapshots */
  uint64_t window_bytes;
};

/* A region that lies on a tier, or that others map too, has an arena of its own. */
struct arenas {
  struct arena common;
  struct arena sends; /* message buffers that other ranks of the host may map */
  struct arena apart[REGION_COUNT];
  struct backing weights; /* their file, if other ranks map them */

  /* Under cuda: the regions, and the buffers that go with them. */
  struct arena on_gpu, wire;
  struct gpu *gpu;
};

/* Takes all of the engine's buffers from the arenas. On unmapped arenas it only adds up sizes. */
void engine_allocate(struct engine *engine, const struct job *job, int rank, struct comm *comm,
                     struct arenas *arenas);

/* Drops all cached weights and pending messages, now that the state is that of `step`. All ranks
 * must do so at the same point. */
void engine_reset_step(struct engine *engine, uint64_t step);

/* Does pending work for other ranks, and returns whether there was any. It is comm's `on_poll`. */
bool engine_serve(void *engine);

/* The memory that a rank will need. Weights that it only reads from another rank's mapping count in
 * `apart_bytes` alone. */
struct budget {
  uint64_t regions[REGION_COUNT];
  uint64_t check_bytes;
  uint64_t buffer_bytes; /* scratch, messages and tables: all that is not protected */
  uint64_t ledger_bytes; /* at most, for the originals of pages that wide faults strike */
  uint64_t snapshot_bytes;
  uint64_t directory_bytes;                                     /* of the buffers */
  uint64_t common_bytes, send_bytes, apart_bytes[REGION_COUNT]; /* of the arenas */
  uint64_t gpu_bytes, wire_bytes;
  uint64_t device_bytes; /* of the total, on a GPU or in DAX devices */
  bool borrows;          /* it reads its weights from another rank's mapping */
  uint64_t state_bytes;  /* regions and check bits */
  uint64_t total_bytes;
};

/* `rank` may be a spare, which needs as much as the largest rank that it could replace. */
struct budget engine_budget(const struct job *job, int rank);
