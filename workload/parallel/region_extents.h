/* Maps the bytes of a region to the tensors that they hold. An extent is a run of one tensor's
 * values. Extents are listed in address order, and whatever lies between them is padding. */
#pragma once

#include "workload/parallel/partition.h"

struct extent {
  uint64_t offset; /* on a granule */
  uint64_t elements;
  const struct tensor *tensor; /* NULL in activations, data, parity, and where tensors take turns */
  uint64_t first_index;        /* in the tensor; with no tensor, among all the region's values */
};

struct extents {
  struct extent *list;
  uint64_t count;
  uint32_t element_bytes;
};

void extents_list(struct extents *extents, const struct partition *partition, int rank,
                  enum region_id region);
void extents_free(struct extents *extents);

/* Selects values by their tensor, by their index, or by both. */
struct value_selection {
  const struct tensor *tensor; /* NULL for any */
  int64_t index;               /* -1 for any */
};

/* The selected values of an extent, counted from its start. */
struct range extent_select(const struct extent *extent, struct value_selection selection);

/* Counts a region's selected values. Unlike extents_list(), its cost does not grow with the number
 * of blocks, so it serves for jobs far larger than this machine. */
uint64_t extents_count(const struct partition *partition, int rank, enum region_id region,
                       struct value_selection selection);

/* The extent that holds `offset`, or whose padding does. */
const struct extent *extents_find(const struct extents *extents, uint64_t offset);

/* The extents that begin in a range of bytes, as a view that is not to be freed. */
struct extents extents_within(const struct extents *extents, struct range bytes);
