/* Makes one rank's loads and stores take as long as a modelled tier would.
 *
 * Each transfer waits for the tier's latency, and its bytes then take their time at the tier's
 * bandwidth. The time of the real access counts towards the latter. So the slower of the model and
 * the machine decides, and what the tier delivered is measured, not assumed.
 *
 * In a coherent tier, a transfer is a run of consecutive loads, or of stores, within one block. A
 * copying tier keeps a local copy of one block of each region. It fetches the whole block unless
 * the whole block is overwritten, and writes the block back if it was changed.
 *
 * Reading the clock around a 4 KiB access would add noticeably to its time, and would be mistaken
 * for the tier's cost. So only a sample of small accesses is timed, and their waits are deferred
 * until they add up to some microseconds. Bytes and transfers are always counted exactly. */
#pragma once

#include "base/keepalive.h"
#include "memory/tier/tier.h"

/* An update loads its bytes and stores them again, in one kernel. */
enum tier_access_kind { TIER_LOAD, TIER_STORE, TIER_UPDATE, TIER_ACCESS_KINDS };

struct tier_access {
  enum tier_access_kind kind;
  uint64_t offset, bytes;
};

/* Running totals. Every member must be a uint64_t, because callers sum them as an array. */
struct throttle_counts {
  uint64_t bytes, transfers; /* over the link */
  uint64_t modelled_ns;
  uint64_t busy_ns;   /* as measured */
  uint64_t moving_ns; /* `busy_ns` without the waits for latency */
};

/* The state that all the regions on one tier share. */
struct throttle {
  struct tier_model model; /* with this rank's share of the bandwidth */
  uint64_t block_bytes;
  struct keepalive keepalive;

  /* The accesses since the last wait, which ended at `last_wait_ns`. */
  struct deferred {
    double transfer_ns, latency_ns; /* what they take on the tier */
    double timed_ns, estimated_ns;  /* what they took on this machine */
  } deferred;
  uint64_t last_wait_ns;

  double transfer_credit_ns, latency_credit_ns; /* earlier overruns, deducted from later waits */
  uint64_t keepalive_ns;                        /* when the keepalive was last called */
};

/* How fast this machine makes small accesses of one kind to one region. */
struct access_speed {
  double ns, bytes; /* sums over the timed accesses, in which older ones count for less */
  double ns_per_byte;
  unsigned to_skip; /* accesses before the next one that is timed */
};

/* One region's use of a throttle. */
struct throttled_region {
  struct throttle *throttle; /* NULL unless the region is on a modelled tier */
  uint64_t region_bytes;
  struct throttle_counts counts;
  struct access_speed speeds[TIER_ACCESS_KINDS];

  /* A coherent tier's latest transfer of loads, and of stores. */
  struct open_transfer {
    uint64_t next, block_end;
  } loading, storing;

  /* A copying tier's local block. */
  struct local_block {
    uint64_t start, bytes;
    uint64_t overwritten; /* how many of its leading bytes have been stored */
    uint64_t used_bytes;
    bool fetched, changed;
  } local;
};

/* Call throttle_begin() just before an access, and pass its result to throttle_end() just after. */
uint64_t throttle_begin(struct throttled_region *region, struct tier_access access);
void throttle_end(struct throttled_region *region, struct tier_access access, uint64_t start_ns);

/* Replaces throttle_begin() and throttle_end() for an access that the caller has timed. */
void throttle_charge(struct throttled_region *region, struct tier_access access, double took_ns);

/* Writes back and drops the local block, and makes any wait that was deferred. */
void throttle_flush(struct throttled_region *region);
