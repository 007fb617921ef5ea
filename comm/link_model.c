#include "comm/link_model.h"

#include "base/clock.h"
#include "base/numbers.h"

bool link_is_native(const struct link *link) {
  return link->latency_ns == 0 && link->bytes_per_s == 0;
}

uint64_t link_due_ns(const struct link *link, uint64_t *free_ns, uint64_t now_ns, uint64_t bytes) {
  *free_ns = max_u64(*free_ns, now_ns) +
             (link->bytes_per_s ? clock_ns_of((double)bytes / (double)link->bytes_per_s) : 0);
  return *free_ns + link->latency_ns;
}
