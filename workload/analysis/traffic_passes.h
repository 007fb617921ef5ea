/* Counts the bytes that a step's passes through one layer load, store and send, from the layer's
 * access lists. */
#pragma once

#include "workload/analysis/traffic_totals.h"
#include "workload/parallel/partition.h"

enum { WHOLE_STAGE = -1 };

/* Adds a step's passes through a layer, on one rank or on WHOLE_STAGE. `experts`
 * is how many of the layer's routed experts a microbatch is taken to use. */
void traffic_add_layer(struct traffic *traffic, const struct partition *partition, uint64_t layer,
                       int rank, uint64_t experts);
