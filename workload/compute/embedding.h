/* The `embedding` workload: one table of 32-bit integers, which workers write themselves. For each
 * microbatch a worker reads the rows of its tokens, and then adds a seeded integer to each.
 *
 * Sums wrap and so do not depend on their order. Unlike a gradient's, though, an add cannot be done
 * twice: after a repair, the step goes on from where it halted. */
#ifndef WORKLOAD_COMPUTE_EMBEDDING_H
#define WORKLOAD_COMPUTE_EMBEDDING_H

#include "workload/compute/compute.h"

struct embedding {
  struct compute *compute;
  uint64_t seed;
  uint8_t *row;
  uint64_t step;
  uint64_t done;        /* reads and adds, in this step */
  uint64_t added_bytes; /* of a row that lies in several blocks */
  uint64_t loaded;      /* microbatches whose tokens have been read, in this step */
  bool has_tokens;
};

void embedding_allocate(struct embedding *embedding, struct compute *compute, uint64_t seed,
                        struct arena *arena);

/* All ranks together. Sets compute.halted if the step is not finished. */
void embedding_run(struct embedding *embedding);

editor embedding_add;

/* For comm/ps/cache_slots.h, with a `struct embedding` as its context. */
uint64_t embedding_next_use(const void *context, uint64_t weights_offset, uint64_t bytes);

#endif
