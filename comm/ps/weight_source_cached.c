/* The cached weight source: an adapter from comm/ps/weight_source.h to comm/ps/cache.h. */
#include "comm/ps/cache.h"

static void begin_passes(struct weight_source *source) {
  cache_begin(source->cache);
}

static void end_passes(struct weight_source *source) {
  struct comm *comm = source->at.comm;
  cache_settle(source->cache);
  COMM_INVARIANT(comm, source->cache->oldest_read >= comm->stamp.step - 1,
                 "rank %d has used stale weights", comm_whole(comm)->rank);
}

static void begin_operation(struct weight_source *source) {
  slots_reconsider(&source->cache->slots);
}

static void end_operation(struct weight_source *source) {
  cache_put_down(source->cache);
}

/* A cache that can hold a whole table fetches all of it, as it would any other tensor. A smaller
 * cache fetches only the blocks whose rows are read. */
static bool acquire(struct weight_source *source, const struct weights_request *request) {
  struct cache *cache = source->cache;
  const struct weights_span nothing = {0};
  bool by_rows = request->is_table && cache->slots.bounded;
  cache_expect(cache, by_rows ? nothing : request->span, request->next);
  if (request->is_table && !by_rows) {
    cache_fetch(cache, request->span);
    cache_expect(cache, nothing, nothing);
  }
  return true;
}

static bool load(struct weight_source *source, uint64_t offset, uint64_t bytes, void *out) {
  return cache_load(source->cache, offset, bytes, out) == ACCESS_DONE;
}

static bool try_sum(struct weight_source *source, uint64_t offset, uint64_t bytes, uint64_t *sum) {
  return cache_try_sum(source->cache, offset, bytes, sum);
}

static bool has_halted(struct weight_source *source) {
  return source->cache->halted;
}

static void mark_changed(struct weight_source *source, const struct block *block, uint64_t step) {
  home_mark_changed(&source->cache->home, block, step);
}

static void publish(struct weight_source *source) {
  cache_publish(source->cache);
}

static void write_back(struct weight_source *source) {
  cache_write_back(source->cache);
}

static void assess_damage(struct weight_source *source) {
  cache_assess(source->cache);
}

static void repair(struct weight_source *source) {
  cache_mend(source->cache);
}

static void reset(struct weight_source *source, uint64_t step) {
  cache_reset(source->cache, step);
}

static bool serve(struct weight_source *source) {
  return cache_serve(source->cache);
}

static void stop_serving(struct weight_source *source) {
  source->cache->serving = false;
}

static struct weight_source_counts counts(const struct weight_source *source) {
  const struct cache *cache = source->cache;
  return (struct weight_source_counts){cache->reads, cache->hits, cache->counts,
                                       cache->node.counts};
}

const struct weight_source_ops weight_source_cached = {
    .begin_passes = begin_passes,
    .end_passes = end_passes,
    .begin_operation = begin_operation,
    .end_operation = end_operation,
    .acquire = acquire,
    .load = load,
    .try_sum = try_sum,
    .has_halted = has_halted,
    .mark_changed = mark_changed,
    .publish = publish,
    .write_back = write_back,
    .assess_damage = assess_damage,
    .repair = repair,
    .reset = reset,
    .serve = serve,
    .stop_serving = stop_serving,
    .counts = counts,
};
