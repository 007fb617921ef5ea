/* A patrol scrubber. It walks all the regions in turn, so that single errors are corrected before a
 * second joins them. It has no thread: the run loop calls it between operations, and it catches up
 * with its pace, by at most one pass a call. */
#ifndef MEMORY_SCRUBBER_H
#define MEMORY_SCRUBBER_H

#include "base/units.h"
#include "memory/region.h"

struct scrubber {
  struct memory *memory;
  struct period period; /* of one pass; zeroed when off */
  uint64_t total_bytes;
  double caught_up_to; /* in passes */
  enum region_id region;
  uint64_t offset;
  uint64_t scrubbed_bytes, spent_ns;
};

void scrubber_start(struct scrubber *scrubber, struct memory *memory, struct period period);

/* How many bytes are due, when the run has gone on for this long. */
uint64_t scrubber_due(struct scrubber *scrubber, double steps, uint64_t elapsed_ns);
void scrubber_advance(struct scrubber *scrubber, uint64_t bytes);

#endif
