/* What the schedule says of the weights that a worker will read next. */
#ifndef WORKLOAD_ANALYSIS_NEXT_USE_H
#define WORKLOAD_ANALYSIS_NEXT_USE_H

#include "workload/compute/compute.h"

/* For comm/ps/cache_slots.h, with a `struct compute` as its context. It looks no further than the
 * end of the step, when every copy goes out of date. */
uint64_t next_use_of_block(const void *context, uint64_t weights_offset, uint64_t bytes);

/* The next tensor of its unit, or of the next in this operation, that is sure to be read whole. */
struct weights_span next_use_following(const struct compute *compute, const struct tensor *tensor);

#endif
