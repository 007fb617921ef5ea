/* Makes one rank's loads and stores take as long as a modelled tier would.
 *
 * Each transfer waits for the latency. Its bytes then take their time at the bandwidth, and the
 * time of the real access counts towards that. So the slower of the model and the machine decides,
 * and what the tier delivered is measured, not assumed.
 *
 * In a coherent tier, a transfer is a run of consecutive loads, or of stores, within one block. The
 * other kind has one block of each region at hand: it fetches all of it unless all is overwritten,
 * and writes it back if it was changed.
 *
 * Reading the clock around a 4 KiB access would add a good part to its time, and that would pass
 * for the tier's cost. So only a sample of the small accesses is timed, and their waits are put off
 * until they add up to some microseconds. Bytes and transfers are always counted exactly. */
#ifndef MEMORY_TIER_THROTTLE_H
#define MEMORY_TIER_THROTTLE_H

#include "base/keepalive.h"
#include "memory/tier/tier.h"

/* An update loads its bytes and stores them again, in one kernel. */
enum tier_access_kind { TIER_LOAD, TIER_STORE, TIER_UPDATE, TIER_ACCESS_KINDS };

struct tier_access {
  enum tier_access_kind kind;
  uint64_t offset, bytes;
};

/* Running totals, all uint64_t. */
struct throttle_counts {
  uint64_t bytes, transfers; /* over the link */
  uint64_t modelled_ns;
  uint64_t busy_ns, moving_ns; /* as measured; the second leaves out the waits for latency */
};

/* What the regions on one tier share. */
struct throttle {
  struct tier_model model; /* with this rank's share of the bandwidth */
  uint64_t block_bytes;
  struct keepalive keepalive;

  /* The accesses since the last wait, which ended at `settled_ns`. */
  struct unsettled {
    double wire_ns, latency_ns;    /* what they take on the tier */
    double timed_ns, estimated_ns; /* what they took on this machine */
  } unsettled;
  uint64_t settled_ns;

  double wire_credit_ns, latency_credit_ns; /* time that it overran by, and may catch up */
  uint64_t beaten_ns;
};

/* How fast this machine makes small accesses of one kind to one region. */
struct access_speed {
  double ns, bytes; /* sums over the timed accesses, in which older ones count for less */
  double ns_per_byte;
  unsigned to_skip; /* accesses before the next one that is timed */
};

/* One region's use of it. */
struct throttle_lane {
  struct throttle *throttle; /* NULL unless the region is on a modelled tier */
  uint64_t region_bytes;
  struct throttle_counts counts;
  struct access_speed speeds[TIER_ACCESS_KINDS];

  /* A coherent tier's latest transfer of loads, and of stores. */
  struct open_transfer {
    uint64_t next, block_end;
  } loading, storing;

  struct held_block {
    uint64_t start, bytes;
    uint64_t overwritten; /* its first bytes */
    uint64_t used_bytes;
    bool fetched, changed;
  } held;
};

/* Call it just before an access, and give what it returns to throttle_end() just after. */
uint64_t throttle_begin(struct throttle_lane *lane, struct tier_access access);
void throttle_end(struct throttle_lane *lane, struct tier_access access, uint64_t start_ns);

/* In place of those two, for an access that the caller has timed. */
void throttle_charge(struct throttle_lane *lane, struct tier_access access, double took_ns);

/* Gives up the block at hand, and makes any wait that was put off. */
void throttle_flush(struct throttle_lane *lane);

#endif
