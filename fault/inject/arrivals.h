/* The arrival times of random faults: a Poisson process for a rate, or otherwise `count` instants
 * uniform over the run. The sequence is the whole job's, and depends only on the seed. */
#pragma once

#include "base/random.h"
#include "fault/inject/fault.h"

struct arrivals {
  struct random random;
  double mean_gap; /* 0 without a rate */
  double last;     /* the end of the interval that counted faults are spread over */
  uint64_t left;   /* arrivals still to come */
  bool by_clock; /* times are in seconds; otherwise in steps, and 2.5 is half way through step 3 */
  double next;   /* the time of the next arrival, or infinity if there is none */
  uint64_t serial; /* the number of the next arrival, from 0 */
};

/* A `count` of -1 means no limit if a rate is given, and otherwise one fault. */
void arrivals_start(struct arrivals *arrivals, struct rate rate, int64_t count, uint64_t key,
                    struct spread spread);
void arrivals_advance(struct arrivals *arrivals);
