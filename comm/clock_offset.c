#include "comm/clock_offset.h"

#include "base/clock.h"
#include "base/numbers.h"

enum { ROUNDS = 8 };

/* No rank leaves an all-reduce before all have entered it. So each round bounds, from both sides,
 * how far this rank's clock is ahead of rank 0's. If the bounds allow that the two are the same
 * clock, they are taken to be. */
struct clock_offset clock_offset_measure(struct comm *comm) {
  enum { ENTERED, LEFT_LAST_ROUND, VALUES };
  uint64_t root[VALUES] = {0}; /* rank 0's times */
  uint64_t entered_ns = 0;
  uint64_t left_ns = 0;
  int64_t least = INT64_MIN;
  int64_t most = INT64_MAX;
  for (int round = 0; round < ROUNDS; round++) {
    uint64_t entered_last_round_ns = entered_ns;
    bool is_root = comm->rank == 0;
    entered_ns = clock_now_ns();
    root[ENTERED] = is_root ? entered_ns : 0;
    root[LEFT_LAST_ROUND] = is_root ? left_ns : 0;
    if (!comm_allreduce(comm, root, VALUES, REDUCE_MAX))
      return (struct clock_offset){0};
    left_ns = clock_now_ns();
    int64_t upper = (int64_t)(left_ns - root[ENTERED]);
    int64_t lower = (int64_t)(entered_last_round_ns - root[LEFT_LAST_ROUND]);
    if (upper < most)
      most = upper;
    if (round > 0 && lower > least)
      least = lower;
  }
  int64_t ahead = least <= 0 && most >= 0 ? 0 : least + (most - least) / 2;
  return (struct clock_offset){ahead, max_u64((uint64_t)(most - ahead), (uint64_t)(ahead - least))};
}
