/* Predicts from the pipeline schedule when a worker will next read each of its weights. The weight
 * cache uses this to prefetch, and to choose what to evict. */
#pragma once

#include "comm/ps/weight_source.h"
#include "workload/model/expert_routing.h"
#include "workload/parallel/partition.h"

/* How far a worker has got through its schedule. */
struct pass_position {
  const struct partition *partition;
  int stage;
  struct pass pass;
  uint64_t pass_index;         /* in the stage's schedule */
  const struct tensor *tensor; /* the last that this pass acquired, or NULL */
  uint64_t weights_offset;     /* of that tensor, in fp32 bytes */
  uint64_t read_bytes;         /* how far into that tensor the last load went */
};

/* The eviction hint of comm/ps/cache_slots.h, with a `struct pass_position` as its context. It
 * looks no further than the end of the step, when every cached copy goes out of date. */
uint64_t next_use_of_block(const void *context, uint64_t weights_offset, uint64_t bytes);

/* The tensor that the pass will read after the acquired one, or an empty span if that tensor is a
 * table or depends on routing that has not been done yet. */
struct weights_span next_use_following(const struct pass_position *position,
                                       const struct routing *routing);
