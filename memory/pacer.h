/* Makes one rank's loads and stores take as long as a modelled tier would.
 *
 * Each transfer waits for the latency. Its bytes then take their time at the bandwidth, and the
 * time of the real access counts towards that. So the slower of the model and the machine decides,
 * and what the tier delivered is measured, not assumed.
 *
 * In a coherent tier, a transfer is a run of consecutive loads, or of stores, within one block. The
 * other kind has one block of each region at hand: it fetches all of it unless all is overwritten,
 * and writes it back if it was changed. */
#ifndef MEMORY_PACER_H
#define MEMORY_PACER_H

#include "base/pulse.h"
#include "memory/tier.h"

/* Running totals, all uint64_t. */
struct pacer_counts {
  uint64_t bytes, transfers; /* over the link */
  uint64_t modelled_ns;
  uint64_t busy_ns, moving_ns; /* as measured; the second leaves out the waits for latency */
};

/* What the regions on one tier share. */
struct pacer {
  struct tier_model model; /* with this rank's share of the bandwidth */
  uint64_t block_bytes;
  struct pulse pulse;
  double wire_credit_ns, latency_credit_ns; /* time that it overran by, and may catch up */
  uint64_t beaten_ns;
};

/* One region's use of it. */
struct pacer_lane {
  struct pacer *pacer; /* NULL unless the region is on a modelled tier */
  uint64_t region_bytes;
  struct pacer_counts counts;
  uint64_t next[2]; /* where a load, and a store, would go on with the last */
  struct held_block {
    uint64_t start, bytes;
    uint64_t overwritten; /* its first bytes */
    uint64_t used_bytes;
    bool fetched, changed;
  } held;
};

/* Call it just after an access that began at `start_ns`. */
void pacer_charge(struct pacer_lane *lane, uint64_t offset, uint64_t bytes, bool store,
                  uint64_t start_ns);

/* Gives up the block at hand. */
void pacer_flush(struct pacer_lane *lane);

#endif
