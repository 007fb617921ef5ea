/* The memory that a process maps: its arenas, each on its tier, and what it shares with others. */
#ifndef CLI_ESTATE_H
#define CLI_ESTATE_H

#include "cli/engine.h"
#include "fault/inject/board.h"
#include "memory/tier_file.h"

struct estate {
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
bool estate_open_gpu(struct estate *estate, const struct job *job, struct comm *world,
                     struct error *error);
bool estate_map(struct estate *estate, const struct job *job, struct comm *world,
                struct error *error);

bool estate_connect(struct estate *estate, const struct job *job, struct comm *comm);

/* Zeroes some of an arena, with heartbeats going, so that the kernel provides its pages now. */
void estate_touch(uint8_t *start, uint64_t bytes, struct comm *world);

/* Zeroes the arenas, for carving again. */
void estate_clear(struct estate *estate);

/* If a thread may still use it, the common arena stays. */
void estate_release(struct estate *estate, bool all);

#endif
