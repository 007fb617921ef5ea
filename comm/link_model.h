/* A modelled network link. A rank's messages leave one after another at the link's bandwidth, and
 * are then delayed by its latency. The real transport's own time comes on top of that. */
#pragma once

#include "base/clock.h"
#include "base/numbers.h"

/* All zero for the native link, which delays nothing. */
struct link {
  uint64_t latency_ns;
  uint64_t bytes_per_s; /* 0 for no limit */
  const char *preset;   /* the name of a preset in memory/tier/tier.h, if it equals one */
};

static inline bool link_is_native(const struct link *link) {
  return link->latency_ns == 0 && link->bytes_per_s == 0;
}

/* When a message that is handed over at `now_ns` may go to the transport. `free_ns` is when the
 * link will have transmitted all earlier messages, and this moves it on. */
static inline uint64_t link_due_ns(const struct link *link, uint64_t *free_ns, uint64_t now_ns,
                                   uint64_t bytes) {
  *free_ns = max_u64(*free_ns, now_ns);
  if (link->bytes_per_s)
    *free_ns += clock_ns_of((double)bytes / (double)link->bytes_per_s);
  return *free_ns + link->latency_ns;
}
