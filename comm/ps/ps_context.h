/* What every part of the parameter server works with: this rank's place in the mesh, its
 * communicator and its memory. It also moves bytes between regions and message buffers, on
 * whichever device the regions are. */
#ifndef COMM_PS_PS_CONTEXT_H
#define COMM_PS_PS_CONTEXT_H

#include "base/clock.h"
#include "comm/comm.h"
#include "comm/ps/shards.h"
#include "memory/region.h"

struct station {
  const struct shard_map *map;
  int rank;
  struct place place;
  struct comm *comm;
  struct memory *memory;
  struct stopwatch *watch;
  struct gpu *gpu;    /* NULL unless the regions are on a GPU */
  struct arena *wire; /* for message buffers on that GPU, and NULL without one */
};

/* A message buffer, and the transfer that is using it. */
struct mailbox {
  struct message *message;
  struct request request;
};

/* Allocates `count` mailboxes, each with room for a payload of `capacity` bytes. */
struct mailbox *mailboxes_take(const struct station *ctx, struct arena *arena, uint64_t count,
                               uint64_t capacity);

/* bf16_load() and region_store(), with a buffer that is on the GPU if the region is. */
bool station_load(const struct station *ctx, enum region_id region, uint64_t offset, uint64_t bytes,
                  bool narrow, void *out);
void station_store(const struct station *ctx, enum region_id region, uint64_t offset,
                   uint64_t bytes, void *in);

#endif
