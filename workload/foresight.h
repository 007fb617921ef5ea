/* What the schedule says of the weights that a worker will read next. */
#ifndef WORKLOAD_FORESIGHT_H
#define WORKLOAD_FORESIGHT_H

#include "workload/compute.h"

/* For comm/slots.h, with a `struct compute` as its context. It looks no further than the end of the
 * step, when every copy goes out of date. */
uint64_t foresight_next_use(const void *context, uint64_t weights_offset, uint64_t bytes);

/* The next tensor of its unit, or of the next in this operation, that is sure to be read whole. */
struct weights_span foresight_following(const struct compute *compute, const struct tensor *tensor);

#endif
