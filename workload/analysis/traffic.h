/* The bytes that a training step loads, stores and sends, worked out from the partition and the
 * layers' access lists. For a dense model, a run's counters must come to the same figures. What a
 * weight cache moves for itself is left out, since that depends on the protocol and the tokens. */
#pragma once

#include "workload/analysis/traffic_totals.h"
#include "workload/parallel/partition.h"

/* The useful bytes as three kinds of work, each counting bytes read plus bytes written. A store
 * that is not a rewrite is paired with a load, and counts as a copy. */
struct traffic_mix {
  uint64_t read_bytes, update_bytes, copy_bytes;
};

/* Adds one step of one rank, with as few experts as a microbatch can use. */
void traffic_add_step(struct traffic *traffic, const struct partition *partition, int rank);

/* These add one step of every rank that is run, and of virtual peers too, with as many experts as a
 * microbatch can use. */
void traffic_add_job(struct traffic *traffic, const struct partition *partition);
void traffic_add_world(struct traffic *traffic, const struct partition *partition);

/* Loads plus stores, in every region except `redundancy`. */
uint64_t traffic_useful_bytes(const struct traffic *traffic);
struct traffic_mix traffic_mix(const struct traffic *traffic);

/* Bytes that would cross the links between hosts and their devices in one synchronous step of a
 * transformer, all ranks together. docs/reference/tiers.md derives them. */
struct traffic_offload {
  uint64_t host_reduce, device_reduce; /* to sum gradients, without and with CXL Type 1 */
  uint64_t host_update, device_update; /* with master and moments in a Type 3 device, or a Type 2 */
};
struct traffic_offload traffic_offload(const struct partition *partition);
