/* The names of the regions, and a list of the places in them that a code could not correct. */
#pragma once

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

/* The owned regions are master and the two moments. They have consecutive ids and the same layout.
 */
enum { OWNED_REGIONS = 3 };
bool region_is_owned(enum region_id region);

struct span {
  enum region_id region;
  uint64_t offset;
  uint64_t bytes;
};

/* The part of `a` that `b` covers too, whatever region `b` names. It may be empty. */
struct span span_overlap(struct span a, struct span b);

enum { DAMAGE_MAX_SPANS = 32 };

/* The list has a fixed size, so that ranks can exchange it. When it fills up, spans grow to cover
 * their neighbours. It may then include sound granules, but it never omits a damaged one. */
struct damage {
  uint64_t count;
  struct span spans[DAMAGE_MAX_SPANS];
  struct span unretirable; /* if not empty, a page that keeps failing and has no spare frame */
  struct span
      lost_dirty_block; /* if not empty, a lost Modified cache block that had no other copy */
};

/* Merges the span with one that it touches, or else appends it. */
void damage_add(struct damage *damage, struct span span);
