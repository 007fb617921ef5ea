#include "fault/recover/cache_redundancy.h"

#include <string.h>

/* Sends the deltas of a change that came through the cache. An active message's subject encodes the
 * segment, the share and the owned region. */
static void send_deltas(void *context, struct span updated, struct region_range parts) {
  struct redundancy *redundancy = context;
  const struct stripes *stripes = redundancy->stripes;
  struct cache *cache = redundancy->server->weights.cache;
  for (int segment = 0; segment < stripes->data; segment++) {
    int stripe = stripes_of_member(stripes, redundancy->comm->rank, segment);
    struct span whole = stripes_span(stripes, stripe, segment, REGION_MASTER);
    struct span part = span_overlap(whole, updated);
    for (int i = 0; part.bytes > 0 && i < stripes->shares * parts.count; i++) {
      int share = i / parts.count;
      int owned = parts.first + i % parts.count;
      struct am_message *message = am_create(&cache->am, AM_DELTA, part.bytes);
      message->subject =
          (uint64_t)(segment * MAX_STRIPE_SHARES + share) * OWNED_REGIONS + (uint64_t)owned;
      message->offset = part.offset - whole.offset;
      memcpy(message->payload, redundancy->deltas[owned] + part.offset - updated.offset,
             part.bytes);
      comm_count_sent(redundancy->comm, TAG_REDUNDANCY, part.bytes);
      am_send(&cache->am, message, stripes_rank(stripes, stripe, stripes->data + share));
    }
  }
}

static void on_delta(void *context, const struct am_message *message) {
  struct redundancy *redundancy = context;
  int index = (int)(message->subject / OWNED_REGIONS);
  struct span span = {REGION_MASTER + message->subject % OWNED_REGIONS, message->offset,
                      message->bytes};
  enum activity before = stopwatch_switch(redundancy->server->ctx.watch, ACTIVITY_MEMORY);
  redundancy_apply(redundancy, index / MAX_STRIPE_SHARES, index % MAX_STRIPE_SHARES, span,
                   message->payload);
  stopwatch_switch(redundancy->server->ctx.watch, before);
}

void cache_redundancy_connect(struct redundancy *redundancy, struct cache *cache) {
  cache->home.redundancy = (struct redundancy_hook){redundancy->deltas, send_deltas, redundancy};
  cache->am.handlers[AM_DELTA] = (struct am_handler){on_delta, redundancy};
}
