/* Places memory on chosen NUMA nodes, including nodes without CPUs. It needs no privileges. */
#pragma once

#include "base/arena.h"
#include "memory/tier/tier.h"

/* Fails unless this process may use the node, and it has room for `bytes` more. */
bool numa_check(unsigned node, uint64_t bytes, struct error *error);

/* Interleaves an arena's first `bytes`, which must be untouched, over the tier's nodes. Each node
 * in turn gets as many pages as its weight. It fails if the kernel reports a sampled page
 * elsewhere. */
bool numa_place(const struct arena *arena, uint64_t bytes, const struct tier *tier, bool huge_pages,
                struct error *error);
