/* The collectives of comm/ps/cache.h, which the caches of all ranks do together. */
#include "comm/ps/cache.h"

void cache_settle(struct cache *cache) {
  enum activity before = cache->at.watch->current;
  stopwatch_switch(cache->at.watch, before == ACTIVITY_RECOVERY ? before : ACTIVITY_IDLE);
  cache->serving = true;
  am_quiesce(&cache->post);
  cache->serving = false;
  stopwatch_switch(cache->at.watch, before);
}

static bool is_leased(const struct cache *cache) {
  return cache->options.protocol == PROTOCOL_LEASE_STRONG ||
         cache->options.protocol == PROTOCOL_LEASE_WEAK;
}

/* No rank serves between quiescing and moving its clock, so no message meets a clock that is older
 * than its sender's. */
void cache_converge(struct cache *cache, bool (*work)(void *context), void *context) {
  for (;;) {
    cache->serving = true;
    uint64_t waiting = !work(context);
    uint64_t start_ns = clock_now_ns();
    cache_settle(cache);
    if (waiting && cache->at.place.role == ROLE_WORKER)
      cache->counts.stall_ns += clock_now_ns() - start_ns;
    if (!is_leased(cache))
      return;
    comm_allreduce(cache->at.comm, &waiting, 1, REDUCE_MAX);
    if (!comm_ok(cache->at.comm) || !waiting)
      return;
    coherence_set_clock(&cache->node, cache->node.clock + 1);
    cache->counts.lease_waits += cache->at.rank == 0;
  }
}

static bool is_publishing(const struct cache *cache) {
  return cache->home.queue_count > 0 || cache->node.publishing > 0;
}

static bool publish_all(void *context) {
  struct cache *cache = context;
  uint64_t start_ns = clock_now_ns();
  stopwatch_switch(cache->at.watch, ACTIVITY_COMM);
  for (uint64_t since_ns = 0;
       is_publishing(cache) && comm_ok(cache->at.comm) && !coherence_awaits_clock(&cache->node);)
    comm_idle(cache->at.comm, false, &since_ns);
  if (cache->at.place.role == ROLE_WORKER)
    cache->counts.stall_ns += clock_now_ns() - start_ns;
  return !is_publishing(cache) && cache->node.visible_at <= cache->node.clock;
}

void cache_publish(struct cache *cache) {
  coherence_set_clock(&cache->node, cache->node.clock + 1);
  cache_converge(cache, publish_all, cache);
}

static bool is_poisoned(const struct cache *cache, const struct slot *slot) {
  (void)cache;
  return slot->poisoned;
}

static bool is_modified(const struct cache *cache, const struct slot *slot) {
  return coherence_is_modified(&cache->node, slot->line);
}

static void evict_all(struct cache *cache,
                      bool (*must_go)(const struct cache *, const struct slot *)) {
  struct comm *comm = cache->at.comm;
  cache->serving = true;
  for (struct slot *slot = cache->slots.all; slot < cache->slots.all + cache->slots.count; slot++)
    for (uint64_t since_ns = 0; comm_ok(comm) && slot->in_use && must_go(cache, slot);) {
      bool began = !post_is_crowded(&cache->post) && cache_evict(cache, slot);
      comm_idle(comm, began, &since_ns);
    }
  cache_settle(cache);
}

void cache_write_back(struct cache *cache) {
  if (cache->options.edit)
    evict_all(cache, is_modified);
}

/* The deferred writes go first, so that nothing is read or published without them. */
void cache_mend(struct cache *cache) {
  home_retry_deferred(&cache->home);
  evict_all(cache, is_poisoned);
}
