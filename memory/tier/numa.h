/* Puts memory on chosen NUMA nodes, with or without CPUs, and needs no privilege to. */
#ifndef MEMORY_TIER_NUMA_H
#define MEMORY_TIER_NUMA_H

#include "base/arena.h"
#include "memory/tier/tier.h"

/* Fails unless this process may use the node, and it has room for `bytes` more. */
bool numa_check(unsigned node, uint64_t bytes, struct error *error);

/* Takes the pages of an arena's first `bytes`, which must be untouched, from the tier's nodes in
 * turn: as many from each as its weight. It then asks the kernel where they are. */
bool numa_place(const struct arena *arena, uint64_t bytes, const struct tier *tier, bool huge_pages,
                struct error *error);

#endif
