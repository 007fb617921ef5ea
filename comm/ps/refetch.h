/* Pulls one block of a worker's resident weights again, in the middle of its passes.
 *
 * The worker asks the block's owner, which answers the next time that it polls. No other rank takes
 * part. No owner begins its update until all ranks have voted after their passes, so it still has
 * this step's values, unless the passes are being repeated. The transfer uses the buffers of the
 * pull, which are idle.
 */
#pragma once

#include "comm/ps/server.h"

struct refetcher {
  struct server *server;
  bool serving; /* set it at the start of the passes, and clear it no sooner than their vote */
  bool answering;
  uint64_t probed_ns;
};

/* Whether this rank's weights can be refetched. A copy that other ranks map cannot, since they may
 * be reading it. */
bool refetch_is_possible(const struct refetcher *refetcher);

/* Stores a fresh copy of a block. Returns false if the owner has no intact one from this step, or
 * communication has failed. */
bool refetch_block(struct refetcher *refetcher, const struct block *block);

/* Answers another rank's request, and returns whether there was one. Call it at each poll. */
bool refetch_serve(struct refetcher *refetcher);
