/* The table of bytes that each part of a step loads and stores. It is worked out from the partition
 * alone, and for a dense model a run's counters must come to the same figures. It leaves out what
 * a cache moves for itself, which depends on the protocol and the tokens. */
#ifndef WORKLOAD_ANALYSIS_TRAFFIC_H
#define WORKLOAD_ANALYSIS_TRAFFIC_H

#include "workload/parallel/partition.h"

struct traffic {
  uint64_t loaded[REGION_COUNT];
  uint64_t stored[REGION_COUNT];
  uint64_t rewritten; /* stored just where it had been loaded from; outside `redundancy` */
};

/* The useful bytes as the three plain kinds of work, each counting bytes read plus written. A store
 * that is no rewrite is paired with a load as a copy. */
struct traffic_mix {
  uint64_t read_bytes, update_bytes, copy_bytes;
};

/* Adds one step of one rank, with as few experts as a microbatch can use. */
void traffic_add_step(struct traffic *traffic, const struct partition *partition, int rank);

/* Adds one step of every rank, with as many. */
void traffic_add_job(struct traffic *traffic, const struct partition *partition);

uint64_t traffic_useful_bytes(const struct traffic *traffic);
struct traffic_mix traffic_mix(const struct traffic *traffic);

/* Payload sent in one step by all ranks together, leaving out the notes of a cache. */
struct traffic_sent {
  uint64_t weights, gradients, sums, pipeline, redundancy;
};
struct traffic_sent traffic_sent(const struct partition *partition);

/* Bytes that would cross the links between hosts and their devices in one synchronous step of a
 * transformer, all ranks together. docs/tiers.md derives them. */
struct traffic_offload {
  uint64_t host_reduce, device_reduce; /* to sum gradients, without and with CXL Type 1 */
  uint64_t host_update, device_update; /* with master and moments in a Type 3 device, or a Type 2 */
};
struct traffic_offload traffic_offload(const struct partition *partition);

#endif
