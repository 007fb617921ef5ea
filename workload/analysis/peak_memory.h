/* The most bytes of tensors that are alive at once on a rank, as a framework would count them: no
 * check bits, redundancy or message buffers. It follows the lifetimes of the buffers in the layers'
 * access lists through the rank's schedule. */
#pragma once

#include "workload/parallel/partition.h"

struct peak_memory {
  uint64_t bytes;
  uint64_t by_use[USE_COUNT]; /* at that moment */
  int world_rank;
};

extern const char *const tensor_use_names[USE_COUNT + 1];

/* The peak of the fullest rank in the whole mesh, virtual peers included. */
struct peak_memory peak_memory_of(const struct partition *partition);
