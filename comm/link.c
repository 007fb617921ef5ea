#include "comm/link.h"

#include "base/clock.h"
#include "base/numbers.h"

#define GB UINT64_C(1000000000)

/* docs/sharding.md names the source of each figure. */
const struct link link_presets[] = {{0, 0, "native"},           {300, 20 * GB, "cxl"},
                                    {549, 20 * GB, "cxl-pool"}, {4500, 11 * GB, "rdma"},
                                    {600, 64 * GB, "ntb"},      {0, 0, 0}};

bool link_is_native(const struct link *link) {
  return link->latency_ns == 0 && link->bytes_per_s == 0;
}

uint64_t link_due_ns(const struct link *link, uint64_t *free_ns, uint64_t now_ns, uint64_t bytes) {
  *free_ns = max_u64(*free_ns, now_ns) +
             (link->bytes_per_s ? clock_ns_of((double)bytes / (double)link->bytes_per_s) : 0);
  return *free_ns + link->latency_ns;
}
