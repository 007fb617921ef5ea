#include "workload/compute/embedding_workload.h"

#include "base/numbers.h"

enum { LOOK_AHEAD = 256 }; /* reads and adds that eviction takes into account */

static const struct tensor *table_of(const struct embedding *embedding) {
  return embedding->compute->partition->model->tensors;
}

static uint64_t lookups(const struct embedding *embedding) {
  return batch_tokens(&embedding->compute->partition->batch);
}

void embedding_allocate(struct embedding *embedding, struct compute *compute, uint64_t seed,
                        struct arena *arena) {
  *embedding = (struct embedding){.compute = compute, .seed = seed};
  embedding->row = arena_alloc(arena, table_window(table_of(embedding), 0).bytes, 1);
}

void embedding_add(void *bytes, uint64_t count, uint64_t value) {
  for (uint64_t i = 0; i < count / sizeof(uint32_t); i++)
    ((uint32_t *)bytes)[i] += (uint32_t)value;
}

static struct weights_span row_at(const struct embedding *embedding, uint64_t index) {
  const struct tensor *table = table_of(embedding);
  uint64_t bytes = table->columns * sizeof(uint32_t);
  return (struct weights_span){compute_row(embedding->compute, table, index) * bytes, bytes};
}

uint64_t embedding_next_use(const void *context, uint64_t weights_offset, uint64_t bytes) {
  const struct embedding *embedding = context;
  uint64_t count = lookups(embedding);
  uint64_t left = embedding->has_tokens ? 2 * count - embedding->done % (2 * count) : 0;
  for (uint64_t ahead = 1; ahead < min_u64(LOOK_AHEAD, left); ahead++)
    if (row_at(embedding, (embedding->done + ahead) % count).offset - weights_offset < bytes)
      return embedding->done + ahead;
  return NEXT_USE_UNKNOWN;
}

static enum access read_row(struct embedding *embedding, struct cache *cache, uint64_t index) {
  const struct tensor *table = table_of(embedding);
  struct row_window window = table_window(table, compute_row(embedding->compute, table, index));
  enum access access = cache_load(cache, window.offset, window.bytes, embedding->row);
  if (access != ACCESS_LATER)
    cache_end_read(cache);
  return access;
}

static enum access add_to_row(struct embedding *embedding, struct cache *cache, uint64_t index) {
  struct weights_span row = row_at(embedding, index);
  uint64_t value = random_at(
      random_key(embedding->seed, PURPOSE_ADDENDS, compute_sample(embedding->compute)), index);
  while (embedding->added_bytes < row.bytes) {
    uint64_t bytes = row.bytes - embedding->added_bytes;
    enum access access = cache_store(cache, row.offset + embedding->added_bytes, &bytes, value);
    embedding->added_bytes += bytes;
    if (access != ACCESS_DONE)
      return access;
  }
  embedding->added_bytes = 0;
  return ACCESS_DONE;
}

/* After a repair the tokens are read again, but only the first read counts as useful traffic. */
static void load_tokens(struct embedding *embedding) {
  struct compute *compute = embedding->compute;
  struct memory *memory = compute->server->ctx.memory;
  struct traffic_mark mark = memory_mark(memory);
  compute_load_tokens(compute);
  if (compute->halted || compute->pass.microbatch < embedding->loaded)
    memory_count_wasted(memory, mark);
  else
    embedding->loaded++;
  embedding->has_tokens = true;
}

static enum access do_next_access(struct embedding *embedding, struct cache *cache) {
  struct compute *compute = embedding->compute;
  uint64_t count = lookups(embedding);
  compute->pass.microbatch = embedding->done / (2 * count);
  if (!embedding->has_tokens) {
    load_tokens(embedding);
    slots_refresh_hints(&cache->slots);
  }
  if (compute->halted)
    return ACCESS_HALTED;
  uint64_t index = embedding->done % count;
  bool adds = embedding->done / count % 2;
  enum access access =
      adds ? add_to_row(embedding, cache, index) : read_row(embedding, cache, index);
  if (access != ACCESS_DONE)
    return access;
  embedding->done++;
  if (embedding->done % (2 * count) == 0)
    embedding->has_tokens = false;
  return ACCESS_DONE;
}

/* Returns false if it must be called again, once other workers' leases have ended. */
static bool do_accesses(void *context) {
  struct embedding *embedding = context;
  struct compute *compute = embedding->compute;
  struct cache *cache = compute->server->weights.cache;
  uint64_t accesses = compute->stage == NO_STAGE
                          ? 0
                          : 2 * lookups(embedding) * compute->partition->batch.microbatches;
  enum access access = ACCESS_DONE;
  stopwatch_switch(cache->ctx.watch, accesses ? ACTIVITY_MEMORY : ACTIVITY_IDLE);
  while (access == ACCESS_DONE && embedding->done < accesses)
    access = do_next_access(embedding, cache);
  if (access == ACCESS_LATER)
    return false;
  return cache_fence(cache) != ACCESS_LATER;
}

void embedding_run(struct embedding *embedding) {
  struct compute *compute = embedding->compute;
  struct cache *cache = compute->server->weights.cache;
  if (embedding->step != *cache->ctx.step)
    embedding->done = embedding->added_bytes = embedding->loaded = 0;
  embedding->step = *cache->ctx.step;
  embedding->has_tokens = compute->halted = false;
  cache_begin(cache);
  cache_run_until_done(cache, do_accesses, embedding);
  if (cache->halted)
    compute->halted = true;
}
