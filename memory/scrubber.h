/* A patrol scrubber. It walks all the regions in turn, so that single errors are corrected before a
 * second joins them. It has no thread of its own. The run loop calls it between operations, and
 * each call makes up for the time since the last, by at most one full pass. */
#pragma once

#include "base/units.h"
#include "memory/region.h"

struct scrubber {
  struct memory *memory;
  struct period period; /* of one pass; zeroed when off */
  uint64_t total_bytes;
  double caught_up_to;   /* the passes that scrubber_due() has handed out or dropped */
  enum region_id region; /* with `offset`, the next place to scrub */
  uint64_t offset;
  uint64_t scrubbed_bytes, spent_ns;
};

void scrubber_start(struct scrubber *scrubber, struct memory *memory, struct period period);

/* Returns the bytes that have become due since the last call, given the run's steps and time so
 * far. */
uint64_t scrubber_due(struct scrubber *scrubber, double steps, uint64_t elapsed_ns);

/* Checks the next `bytes` of the regions, and wraps around at their end. */
void scrubber_advance(struct scrubber *scrubber, uint64_t bytes);
