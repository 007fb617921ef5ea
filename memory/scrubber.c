#include "memory/scrubber.h"

#include <math.h>

#include "base/clock.h"
#include "base/numbers.h"

static uint64_t bytes_to_scrub(const struct region *region) {
  return region->sharing == SHARING_READER ? 0 : region->bytes;
}

void scrubber_start(struct scrubber *scrubber, struct memory *memory, struct period period) {
  *scrubber = (struct scrubber){.memory = memory, .period = period};
  for (enum region_id id = 0; id < REGION_COUNT; id++)
    scrubber->total_bytes += bytes_to_scrub(&memory->regions[id]);
}

uint64_t scrubber_due(struct scrubber *scrubber, double steps, uint64_t elapsed_ns) {
  const struct period *period = &scrubber->period;
  double passes = 0;
  if (period->steps > 0)
    passes = steps / period->steps;
  else if (period->ns > 0)
    passes = (double)elapsed_ns / (double)period->ns;
  double total = (double)scrubber->total_bytes;
  scrubber->caught_up_to = fmax(scrubber->caught_up_to, passes - 1);
  uint64_t bytes =
      (uint64_t)(fmax(0, passes - scrubber->caught_up_to) * total) / GRANULE_BYTES * GRANULE_BYTES;
  scrubber->caught_up_to += (double)bytes / total;
  return bytes;
}

void scrubber_advance(struct scrubber *scrubber, uint64_t bytes) {
  uint64_t start_ns = clock_now_ns();
  struct bus_monitor *bus = &scrubber->memory->bus;
  bool was_paused = bus->paused;
  bus->paused = true; /* scrubbing is not training's traffic */
  scrubber->scrubbed_bytes += bytes;
  while (bytes > 0) {
    struct region *region = &scrubber->memory->regions[scrubber->region];
    uint64_t span = min_u64(bytes, bytes_to_scrub(region) - scrubber->offset);
    region_check(region, scrubber->offset, span);
    bytes -= span;
    scrubber->offset += span;
    if (scrubber->offset == bytes_to_scrub(region)) {
      scrubber->region = (scrubber->region + 1) % REGION_COUNT;
      scrubber->offset = 0;
    }
  }
  bus->paused = was_paused;
  scrubber->spent_ns += clock_now_ns() - start_ns;
}
