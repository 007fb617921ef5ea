/* A second copy of each rank's master and moments, in its keeper's `redundancy` region.
 *
 * An owner sends old XOR new for exactly the bytes that it updated, and its keeper applies that in
 * the same round. So at every vote the mirror equals the shard byte for byte, even if an update
 * stopped half way through a block. */
#ifndef FAULT_RECOVER_MIRROR_H
#define FAULT_RECOVER_MIRROR_H

#include "comm/server.h"
#include "workload/kernels.h"

struct mirror {
  bool enabled;
  struct server *server;
  const struct kernels *kernels;
  struct mailbox outgoing;
  struct message *incoming;
  uint8_t *piece;
};

void mirror_carve(struct mirror *mirror, bool enabled, struct server *server,
                  const struct kernels *kernels, struct arena *arena);

/* Where the optimizer should write the next delta. NULL without a mirror. */
uint8_t *mirror_delta(struct mirror *mirror);

/* Sends the delta for `updated`, and applies the ward's for this round. */
void mirror_exchange(struct mirror *mirror, uint64_t round, struct span updated);

/* Fills the mirror with a copy of the ward's shard. All ranks call it together, once. If it finds
 * damage the mirror is incomplete, and the run must not start. */
void mirror_fill(struct mirror *mirror);

void mirror_flush(struct mirror *mirror);

/* Where in the keeper's region the copy of `owner`'s bytes lies. */
uint64_t mirror_offset(const struct shard_map *map, int owner, enum region_id region,
                       uint64_t offset);

#endif
