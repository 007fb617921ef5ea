#include "memory/tier/throttle.h"

#include <math.h>

#include "base/clock.h"
#include "base/numbers.h"

/* Enough to make up for losing the processor for a few time slices. */
#define MOST_CREDIT_NS (20.0 * NS_PER_MS)

/* Waits are put off until they add up to this, which is some hundreds of readings of the clock. */
#define LEAST_SETTLED_NS 10000.0

/* An access of this size is long enough to be timed every time. */
#define LARGE_ACCESS_BYTES (128 * KIB)

/* One in so many small accesses is timed. It is a prime, so that the sample does not keep falling
 * on the same place in a block. */
enum { SAMPLE_PERIOD = 127 };

/* The weight that the earlier samples keep when another is added. */
#define SAMPLE_DECAY 0.875

/* What crosses the link. */
struct bill {
  uint64_t bytes, transfers;
};

/* Returns the time at which it stopped. */
static uint64_t wait_until(struct throttle *throttle, uint64_t now_ns, uint64_t due_ns) {
  for (uint64_t since_ns = now_ns; now_ns < due_ns; now_ns = clock_now_ns()) {
    if (now_ns - throttle->beaten_ns > NS_PER_MS) {
      keepalive_call(throttle->keepalive);
      throttle->beaten_ns = now_ns;
    }
    clock_back_off(now_ns - since_ns);
  }
  return now_ns;
}

/* Waits for `owed_ns`, less what `credit_ns` has from earlier overruns. A negative debt is an
 * overrun too. Returns the time at which it stopped. */
static uint64_t spend(struct throttle *throttle, double *credit_ns, double owed_ns,
                      uint64_t now_ns) {
  uint64_t wait_ns = (uint64_t)fmax(0, owed_ns - *credit_ns);
  uint64_t end_ns = wait_until(throttle, now_ns, now_ns + wait_ns);
  *credit_ns = fmin(MOST_CREDIT_NS, *credit_ns + (double)(end_ns - now_ns) - owed_ns);
  return end_ns;
}

/* Waits until the unsettled accesses have taken their time. All of it is booked to this lane,
 * though other regions of the tier may have made some of them. */
static void settle(struct throttle_lane *lane) {
  struct throttle *throttle = lane->throttle;
  struct unsettled due = throttle->unsettled;
  uint64_t now_ns = clock_now_ns();

  /* An estimate must not claim more time than has passed, or the tier would beat its bandwidth. */
  double untimed_ns = fmax(0, (double)(now_ns - throttle->settled_ns) - due.timed_ns);
  double machine_ns = due.timed_ns + fmin(due.estimated_ns, untimed_ns);

  uint64_t moved_ns = spend(throttle, &throttle->wire_credit_ns, due.wire_ns - machine_ns, now_ns);
  uint64_t end_ns = spend(throttle, &throttle->latency_credit_ns, due.latency_ns, moved_ns);
  lane->counts.modelled_ns += (uint64_t)llround(due.wire_ns + due.latency_ns);
  lane->counts.moving_ns += (uint64_t)ceil(machine_ns) + (moved_ns - now_ns);
  lane->counts.busy_ns += (uint64_t)ceil(machine_ns) + (end_ns - now_ns);
  throttle->unsettled = (struct unsettled){0};
  throttle->settled_ns = end_ns;
}

static void book(struct throttle_lane *lane, struct bill bill) {
  struct throttle *throttle = lane->throttle;
  const struct tier_model *model = &throttle->model;
  lane->counts.bytes += bill.bytes;
  lane->counts.transfers += bill.transfers;
  throttle->unsettled.latency_ns += (double)(bill.transfers * model->latency_ns);
  if (model->bytes_per_s)
    throttle->unsettled.wire_ns += (double)bill.bytes * NS_PER_S / (double)model->bytes_per_s;
}

static void add_copy(struct bill *bill, const struct held_block *block) {
  bill->bytes += block->bytes;
  bill->transfers++;
}

static void put_down(struct held_block *block, struct bill *bill) {
  if (block->changed && !block->fetched && block->overwritten < block->bytes)
    add_copy(bill, block);
  if (block->changed)
    add_copy(bill, block);
  *block = (struct held_block){0};
}

/* Bills the part of an access from `at` on that lies in one block, and returns where that ends. */
static uint64_t use_copy(struct throttle_lane *lane, struct tier_access access, uint64_t at,
                         struct bill *bill) {
  struct held_block *block = &lane->held;
  if (at < block->start || at >= block->start + block->bytes) {
    put_down(block, bill);
    block->start = at - at % lane->throttle->block_bytes;
    block->bytes = min_u64(lane->throttle->block_bytes, lane->region_bytes - block->start);
  }
  uint64_t first = at - block->start;
  uint64_t end = min_u64(access.offset + access.bytes - block->start, block->bytes);
  if (access.kind != TIER_STORE && !block->fetched && end > block->overwritten) {
    add_copy(bill, block);
    block->fetched = true;
  }
  if (access.kind != TIER_LOAD && first <= block->overwritten)
    block->overwritten = max_u64(block->overwritten, end);
  block->changed |= access.kind != TIER_LOAD;
  block->used_bytes += (access.kind == TIER_UPDATE ? 2 : 1) * (end - first);
  return block->start + end;
}

/* Bills a coherent tier's loads, or its stores. */
static void use_in_place(struct open_transfer *transfer, struct tier_access access,
                         uint64_t block_bytes, struct bill *bill) {
  uint64_t end = access.offset + access.bytes;
  for (uint64_t at = access.offset; at < end; at = transfer->next) {
    if (at != transfer->next || at == transfer->block_end) {
      transfer->block_end = round_up(at + 1, block_bytes);
      bill->transfers++;
    }
    transfer->next = min_u64(end, transfer->block_end);
  }
  bill->bytes += access.bytes;
}

/* Books what an access sends over the link. Returns whether its time on this machine counts as the
 * link's, which it does not if it only uses the block at hand over again. */
static bool book_access(struct throttle_lane *lane, struct tier_access access) {
  const struct throttle *throttle = lane->throttle;
  const struct held_block *held = &lane->held;
  struct bill bill = {0};
  if (throttle->model.copies) {
    for (uint64_t at = access.offset; at < access.offset + access.bytes;)
      at = use_copy(lane, access, at, &bill);
  } else {
    if (access.kind != TIER_STORE)
      use_in_place(&lane->loading, access, throttle->block_bytes, &bill);
    if (access.kind != TIER_LOAD)
      use_in_place(&lane->storing, access, throttle->block_bytes, &bill);
  }
  if (bill.bytes == 0)
    return held->used_bytes <= held->bytes * (uint64_t)(held->fetched + held->changed);
  book(lane, bill);
  return true;
}

/* A sample stands for many accesses, so one that was interrupted is cut down to size. */
static void add_sample(struct access_speed *speed, uint64_t bytes, double took_ns) {
  double most_ns = 4 * speed->ns_per_byte * (double)bytes + 2000;
  speed->ns = SAMPLE_DECAY * speed->ns + fmin(took_ns, most_ns);
  speed->bytes = SAMPLE_DECAY * speed->bytes + (double)bytes;
  speed->ns_per_byte = speed->ns / fmax(1, speed->bytes);
}

/* Returns 0 for an access that is not to be timed. */
uint64_t throttle_begin(struct throttle_lane *lane, struct tier_access access) {
  struct access_speed *speed = &lane->speeds[access.kind];
  if (access.bytes >= LARGE_ACCESS_BYTES)
    return clock_now_ns();
  if (speed->to_skip > 0) {
    speed->to_skip--;
    return 0;
  }
  speed->to_skip = SAMPLE_PERIOD - 1;

  /* The untimed accesses do not pay for a reading of the clock, so the sample leaves one out. */
  uint64_t before_ns = clock_now_ns();
  uint64_t now_ns = clock_now_ns();
  return now_ns + (now_ns - before_ns);
}

void throttle_end(struct throttle_lane *lane, struct tier_access access, uint64_t start_ns) {
  struct access_speed *speed = &lane->speeds[access.kind];
  struct unsettled *unsettled = &lane->throttle->unsettled;
  if (start_ns) {
    uint64_t took_ns = max_u64(clock_now_ns(), start_ns) - start_ns;
    if (access.bytes < LARGE_ACCESS_BYTES)
      add_sample(speed, access.bytes, (double)took_ns);
    throttle_charge(lane, access, (double)took_ns);
    return;
  }
  if (book_access(lane, access))
    unsettled->estimated_ns += speed->ns_per_byte * (double)access.bytes;
  if (unsettled->wire_ns + unsettled->latency_ns >= LEAST_SETTLED_NS)
    settle(lane);
}

void throttle_charge(struct throttle_lane *lane, struct tier_access access, double took_ns) {
  if (book_access(lane, access))
    lane->throttle->unsettled.timed_ns += took_ns;
  settle(lane);
}

void throttle_flush(struct throttle_lane *lane) {
  struct bill bill = {0};
  if (!lane->throttle)
    return;
  put_down(&lane->held, &bill);
  book(lane, bill);
  settle(lane);
}
