/* The names of the regions, and a list of the places in them that a code could not correct. */
#ifndef MEMORY_DAMAGE_H
#define MEMORY_DAMAGE_H

#include <stdbool.h>
#include <stdint.h>

enum region_id {
  REGION_WEIGHTS,
  REGION_MASTER,
  REGION_MOMENT1,
  REGION_MOMENT2,
  REGION_GRADIENTS,
  REGION_ACTIVATIONS,
  REGION_DATA,
  REGION_REDUNDANCY,
  REGION_COUNT,
};
extern const char *const region_names[REGION_COUNT + 1];

/* Master and the two moments follow one another, and are laid out alike. */
enum { OWNED_REGIONS = 3 };
bool region_is_owned(enum region_id region);

struct span {
  enum region_id region;
  uint64_t offset;
  uint64_t bytes;
};

enum { DAMAGE_MAX_SPANS = 32 };

/* Of fixed size, so that ranks can exchange it. When it fills up, spans grow to cover their
 * neighbours: it may then name sound granules too, but never omits a damaged one. */
struct damage {
  uint64_t count;
  struct span spans[DAMAGE_MAX_SPANS];
  struct span stranded; /* a page that keeps failing and has no spare frame to go to, if any */
  struct span orphaned; /* a Modified block of a cache, which had no other copy, if any */
};

void damage_add(struct damage *damage, struct span span);

#endif
