#include "memory/host/pointer_chase.h"

#include <inttypes.h>
#include <stddef.h>

#include "base/clock.h"

/* Even from L1 a burst takes some thousand times as long as reading the clock. */
enum { BURST_LOADS = 1 << 15, LINES_PER_KEEPALIVE = 1 << 14, SHUFFLE_ROUNDS = 3 };

const char *const chase_order_names[] = {"sequential", "strided", "random", NULL};

/* Each round is one-to-one on numbers of `bits` bits. Repeating the rounds until the result is less
 * than the number of lines (cycle walking) gives a permutation of the lines. */
static uint64_t shuffled(const struct chase *chase, uint64_t place) {
  int bits = 64 - __builtin_clzll((chase->lines - 1) | 1);
  uint64_t mask = UINT64_MAX >> (64 - bits);
  do {
    for (int round = 0; round < SHUFFLE_ROUNDS; round++) {
      place = (place + (chase->key >> (16 * round))) * UINT64_C(0x9e3779b97f4a7c15) & mask;
      place ^= place >> (bits + 1) / 2;
    }
  } while (place >= chase->lines);
  return place;
}

/* Unless the stride divides the buffer, the first few sweeps are a line longer than the rest. */
static uint64_t strided(const struct chase *chase, uint64_t place) {
  uint64_t stride = chase->stride_lines;
  uint64_t length = chase->lines / stride;
  uint64_t long_sweeps = chase->lines % stride;
  if (place < long_sweeps * (length + 1))
    return place % (length + 1) * stride + place / (length + 1);
  place -= long_sweeps * (length + 1);
  return place % length * stride + long_sweeps + place / length;
}

static void **line_at(const struct chase *chase, uint64_t place) {
  uint64_t line = place;
  if (chase->order == CHASE_RANDOM)
    line = shuffled(chase, place);
  else if (chase->order == CHASE_STRIDED)
    line = strided(chase, place);
  return (void **)(chase->buffer + line * CHASE_LINE_BYTES);
}

void chase_link(struct chase *chase, struct keepalive keepalive) {
  void **line = line_at(chase, 0);
  chase->at = line;
  chase->loads = 0;
  for (uint64_t place = 1; place < chase->lines; place++) {
    *line = line_at(chase, place);
    line = *line;
    if (place % LINES_PER_KEEPALIVE == 0)
      keepalive_call(keepalive);
  }
  *line = chase->at;
}

/* The only timed section of any chase. */
static uint64_t time_burst(struct chase *chase) {
  void *at = chase->at;
  uint64_t start_ns = clock_now_ns();
  for (int i = 0; i < BURST_LOADS; i++)
    at = *(void *volatile *)at;
  uint64_t spent_ns = clock_now_ns() - start_ns;
  chase->at = at;
  chase->loads += BURST_LOADS;
  return spent_ns;
}

double chase_time(struct chase *chase, uint64_t least_loads, uint64_t least_ns,
                  struct keepalive keepalive) {
  uint64_t before = chase->loads;
  uint64_t spent_ns = 0;
  do {
    spent_ns += time_burst(chase);
    keepalive_call(keepalive);
  } while (spent_ns < least_ns || chase->loads - before < least_loads);
  return (double)spent_ns / (double)(chase->loads - before);
}

/* Whole bursts may be whole cycles, which end where they began however the lines are linked. So the
 * check goes on for a few loads more, one at a time. */
bool chase_verify(const struct chase *chase, struct error *error) {
  enum { FURTHER_LOADS = 1024 };
  void **at = chase->at;
  for (uint64_t loads = chase->loads; loads < chase->loads + FURTHER_LOADS; loads++, at = *at)
    if (at != line_at(chase, loads % chase->lines))
      return fail_system(error, "the %s chase was on the wrong line after %" PRIu64 " loads",
                         chase_order_names[chase->order], loads);
  return true;
}
