#include "fault/inject/arrivals.h"

#include <math.h>

#include "base/clock.h"

static void draw_next(struct arrivals *arrivals) {
  double uniform = random_fraction(&arrivals->random);
  if (arrivals->left == 0)
    arrivals->next = INFINITY;
  else if (arrivals->mean_gap > 0)
    arrivals->next -= arrivals->mean_gap * log(uniform);
  else /* the least of `left` uniform draws over what remains of the run */
    arrivals->next -=
        (arrivals->last - arrivals->next) * expm1(log(uniform) / (double)arrivals->left);
}

void arrivals_start(struct arrivals *arrivals, struct rate rate, int64_t count, uint64_t key,
                    struct spread spread) {
  *arrivals = (struct arrivals){.random = {key, 0},
                                .next = rate.given ? 0 : spread.first,
                                .last = spread.last,
                                .by_clock = spread.by_clock,
                                .left = 1};
  if (rate.given) {
    arrivals->by_clock = rate.period_ns > 0;
    double period = arrivals->by_clock ? clock_seconds(rate.period_ns) : 1;
    arrivals->mean_gap = rate.count > 0 ? period / rate.count : INFINITY;
    arrivals->left = UINT64_MAX;
  }
  if (count >= 0)
    arrivals->left = (uint64_t)count;

  draw_next(arrivals);
}

void arrivals_advance(struct arrivals *arrivals) {
  arrivals->left--;
  arrivals->serial++;
  draw_next(arrivals);
}
