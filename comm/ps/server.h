/* A rank's part in the parameter server: how far each block that it owns has been updated, and the
 * source from which it reads weights. */
#pragma once

#include "comm/ps/weight_source.h"

/* An owned block is at `step`, except that its first `ahead_bytes` are at the step after: an update
 * that meets damage stops there. On a GPU the update skips the damage and goes on. `ahead_bytes` is
 * then the block's size, and the optimizer keeps a list of the granules that it skipped. */
struct version {
  uint64_t step;
  uint64_t ahead_bytes;
};

struct server {
  struct ps_context ctx;
  struct weight_source weights;
  struct version *versions;        /* of the block that this rank owns in each round */
  struct version *moment_versions; /* likewise, where moments are updated ahead of master */
  uint64_t updating_step;          /* the last step whose update this rank has begun */
};

/* `cache` is NULL unless the source is the cached one. */
void server_allocate(struct server *server, const struct ps_context *ctx,
                     const struct weight_source_ops *ops, struct cache *cache, struct arena *arena);

/* The arena for the buffers of an update, if updates run on the GPU, or else NULL. With a cache
 * they run on the host, where active messages are. */
struct arena *server_gpu_arena(const struct server *server);

/* How many of an owned block's first bytes have reached the current step, by one list of
 * versions. */
uint64_t server_updated_bytes(const struct server *server, const struct version *versions,
                              const struct block *block);

/* Declares, after a restore, that the shard is at `step`, except that its first `ahead_bytes` are
 * at the step after. `pulled` says that the weights have been pulled for the step after. */
void server_set_versions(struct server *server, uint64_t step, uint64_t ahead_bytes, bool pulled);

/* Gives how many of the shard's first bytes are at `step`. Returns false if any later bytes are at
 * `step` too, so that one number cannot describe the progress. */
bool server_progress(const struct server *server, uint64_t step, uint64_t *bytes);
