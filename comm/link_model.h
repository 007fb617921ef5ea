/* A modelled link. Each rank's messages leave one after another at its bandwidth, and are held for
 * its latency after that. The real transport's own time comes on top. */
#ifndef COMM_LINK_MODEL_H
#define COMM_LINK_MODEL_H

#include <stdbool.h>
#include <stdint.h>

/* All zero for the native link. */
struct link {
  uint64_t latency_ns;
  uint64_t bytes_per_s; /* 0 for no limit */
  const char *preset;   /* NULL unless it is one of memory/tier/tier.h, unchanged */
};

bool link_is_native(const struct link *link);

/* When a message that is handed over now may go. `free_ns` is when the link has sent all others. */
uint64_t link_due_ns(const struct link *link, uint64_t *free_ns, uint64_t now_ns, uint64_t bytes);

#endif
