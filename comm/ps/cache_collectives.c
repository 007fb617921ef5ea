/* What all ranks' caches do together. */
#include "comm/ps/cache.h"

void cache_settle(struct cache *cache) {
  enum activity before = cache->at.watch->current;
  stopwatch_switch(cache->at.watch, before == ACTIVITY_RECOVERY ? before : ACTIVITY_IDLE);
  cache->serving = true;
  post_settle(&cache->post);
  cache->serving = false;
  stopwatch_switch(cache->at.watch, before);
}

static bool is_leased(const struct cache *cache) {
  return cache->options.protocol == PROTOCOL_LEASE_STRONG ||
         cache->options.protocol == PROTOCOL_LEASE_WEAK;
}

/* No rank serves between settling and its tick, so no note meets an older clock than its sender's.
 */
void cache_converge(struct cache *cache, bool (*work)(void *context), void *context) {
  for (;;) {
    cache->serving = true;
    uint64_t waiting = !work(context);
    uint64_t start_ns = clock_now_ns();
    cache_settle(cache);
    if (waiting && cache->at.place.role == ROLE_WORKER)
      cache->counts.stall_ns += clock_now_ns() - start_ns;
    if (!is_leased(cache) || !comm_allreduce(cache->at.comm, &waiting, 1, REDUCE_MAX) || !waiting)
      return;
    coherence_tick(&cache->node, cache->node.clock + 1);
    cache->counts.lease_waits += cache->at.rank == 0;
  }
}

static bool is_publishing(const struct cache *cache) {
  return cache->home.queue_count > 0 || coherence_publishing(&cache->node) > 0;
}

static bool publish_all(void *context) {
  struct cache *cache = context;
  uint64_t start_ns = clock_now_ns();
  stopwatch_switch(cache->at.watch, ACTIVITY_COMM);
  for (uint64_t since_ns = 0;
       is_publishing(cache) && comm_ok(cache->at.comm) && !coherence_awaits_clock(&cache->node);)
    comm_idle(cache->at.comm, false, &since_ns);
  cache->counts.stall_ns += cache->at.place.role == ROLE_WORKER ? clock_now_ns() - start_ns : 0;
  return !is_publishing(cache) && coherence_visible_at(&cache->node) <= cache->node.clock;
}

void cache_publish(struct cache *cache) {
  coherence_tick(&cache->node, cache->node.clock + 1);
  cache_converge(cache, publish_all, cache);
}

static void evict_all(struct cache *cache, bool spoiled, bool modified) {
  struct comm *comm = cache->at.comm;
  cache->serving = true;
  for (struct slot *slot = cache->slots.all; slot < cache->slots.all + cache->slots.count; slot++)
    for (uint64_t since_ns = 0; comm_ok(comm) && slot->taken &&
                                ((spoiled && slot->spoiled) ||
                                 (modified && coherence_is_modified(&cache->node, slot->line)));)
      comm_idle(comm, !post_is_crowded(&cache->post) && cache_evict(cache, slot), &since_ns);
  cache_settle(cache);
}

void cache_write_back(struct cache *cache) {
  if (cache->options.edit)
    evict_all(cache, false, true);
}

/* What was put by goes first, so that nothing is read or published without it. */
void cache_mend(struct cache *cache) {
  home_catch_up(&cache->home);
  evict_all(cache, true, false);
}
