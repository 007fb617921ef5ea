/* When a specification's unaimed faults arrive: a Poisson process for a rate, or `count` instants
 * uniform over the run. It is the whole job's sequence, and depends only on the seed. */
#ifndef FAULT_INJECT_ARRIVALS_H
#define FAULT_INJECT_ARRIVALS_H

#include "base/random.h"
#include "fault/inject/fault.h"

struct arrivals {
  struct random random;
  double mean_gap; /* 0 without a rate */
  double last;     /* of the spread */
  uint64_t left;
  bool by_clock; /* `next` is in seconds; otherwise in steps, so that 2.5 is half way through step 3
                  */
  double next;   /* infinite when no more will come */
  uint64_t serial; /* of the next */
};

/* `count` is -1 for one fault, or with a rate for no limit. */
void arrivals_start(struct arrivals *arrivals, struct rate rate, int64_t count, uint64_t key,
                    struct spread spread);
void arrivals_advance(struct arrivals *arrivals);

#endif
