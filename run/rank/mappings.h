/* The memory that a process maps: its arenas, each on its tier, and what it shares with others. */
#ifndef RUN_RANK_MAPPINGS_H
#define RUN_RANK_MAPPINGS_H

#include "fault/inject/shared_ledger.h"
#include "memory/tier/tier_file.h"
#include "run/job/engine.h"

struct mappings {
  struct arenas arenas;
  struct gpu gpu;
  struct tier_file files[REGION_COUNT]; /* each under the first region of its tier */
  struct arena board_arena;
  struct board board;
  int memory_files[2]; /* that it lends */
  int memory_file_count;
};

/* The first and second by all processes together, spares too, and the third by those with ranks.
 * The first and third do nothing unless the job is on GPUs. */
bool mappings_open_gpu(struct mappings *mappings, const struct job *job, struct comm *world,
                       struct error *error);
bool mappings_map(struct mappings *mappings, const struct job *job, struct comm *world,
                  struct error *error);

bool mappings_connect_gpus(struct mappings *mappings, const struct job *job, struct comm *comm);

/* Zeroes some of an arena, with heartbeats going, so that the kernel provides its pages now. */
void mappings_touch(uint8_t *start, uint64_t bytes, struct comm *world);

/* Zeroes the arenas, for carving again. */
void mappings_clear(struct mappings *mappings);

/* If a thread may still use it, the common arena stays. */
void mappings_release(struct mappings *mappings, bool all);

#endif
