#include "memory/damage.h"

#include <stddef.h>

#include "base/numbers.h"

const char *const region_names[] = {"weights",     "master", "moment1",    "moment2", "gradients",
                                    "activations", "data",   "redundancy", NULL};

bool region_is_owned(enum region_id region) {
  return region >= REGION_MASTER && region < REGION_MASTER + OWNED_REGIONS;
}

struct span span_overlap(struct span a, struct span b) {
  uint64_t first = max_u64(a.offset, b.offset);
  uint64_t end = min_u64(a.offset + a.bytes, b.offset + b.bytes);
  return (struct span){a.region, first, end - min_u64(end, first)};
}

static struct span cover(struct span a, struct span b) {
  uint64_t start = min_u64(a.offset, b.offset);
  return (struct span){a.region, start, max_u64(a.offset + a.bytes, b.offset + b.bytes) - start};
}

static uint64_t gap_bytes(struct span a, struct span b) {
  uint64_t covered = cover(a, b).bytes;
  return covered - min_u64(covered, a.bytes + b.bytes);
}

void damage_add(struct damage *damage, struct span span) {
  struct span *nearest = NULL;
  for (struct span *other = damage->spans; other < damage->spans + damage->count; other++)
    if (other->region == span.region &&
        (!nearest || gap_bytes(*other, span) < gap_bytes(*nearest, span)))
      nearest = other;
  /* The last few entries are kept for regions that have no span yet. */
  bool crowded = damage->count >= DAMAGE_MAX_SPANS - REGION_COUNT;
  if (nearest && (crowded || gap_bytes(*nearest, span) == 0))
    *nearest = cover(*nearest, span);
  else
    damage->spans[damage->count++] = span;
}
