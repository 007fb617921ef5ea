/* The `embedding` workload: one table of 32-bit integers, which workers write through their weight
 * caches. For each microbatch a worker reads the rows of its tokens, and then adds a seeded integer
 * to each of those rows.
 *
 * The sums wrap, and so do not depend on their order. But an add must not be done twice, so after a
 * repair the step is not replayed: it goes on from where it halted. */
#pragma once

#include "workload/compute/compute.h"

struct embedding {
  struct compute *compute;
  uint64_t seed;
  uint8_t *row;
  uint64_t step;
  uint64_t done;        /* reads and adds that this step has finished */
  uint64_t added_bytes; /* how far the current add has got, since a row may span blocks */
  uint64_t loaded;      /* microbatches whose tokens have been read, in this step */
  bool has_tokens;
};

void embedding_allocate(struct embedding *embedding, struct compute *compute, uint64_t seed,
                        struct arena *arena);

/* Runs or resumes a step, and sets compute.halted if the step is not finished. Collective: every
 * rank must call it. */
void embedding_run(struct embedding *embedding);

/* Adds `value` to each 32-bit integer. The cache applies it wherever the row is held. */
edit_function embedding_add;

/* The eviction hint of comm/ps/cache_slots.h, with a `struct embedding` as its context. */
uint64_t embedding_next_use(const void *context, uint64_t weights_offset, uint64_t bytes);
