#include "memory/tier/throttle.h"

#include <math.h>

#include "base/clock.h"
#include "base/numbers.h"

/* The limit on credit. It is enough to make up for losing the processor for a few time slices. */
#define MAX_CREDIT_NS (20.0 * NS_PER_MS)

/* Waits are deferred until they add up to this, the time of a few hundred readings of the clock. */
#define MIN_WAIT_NS 10000.0

/* An access of this size is long enough to be timed every time. */
#define LARGE_ACCESS_BYTES (128 * KIB)

/* One in this many small accesses is timed. It is a prime, so that the sample does not keep falling
 * on the same place in a block. */
enum { SAMPLE_PERIOD = 127 };

/* The weight that the earlier samples keep when another is added. */
#define SAMPLE_DECAY 0.875

/* Returns the time at which it stopped. */
static uint64_t wait_until(struct throttle *throttle, uint64_t now_ns, uint64_t due_ns) {
  for (uint64_t since_ns = now_ns; now_ns < due_ns; now_ns = clock_now_ns()) {
    if (now_ns - throttle->keepalive_ns > NS_PER_MS) {
      keepalive_call(throttle->keepalive);
      throttle->keepalive_ns = now_ns;
    }
    clock_back_off(now_ns - since_ns);
  }
  return now_ns;
}

/* Waits for `owed_ns`, less what `credit_ns` has from earlier overruns. A negative debt is an
 * overrun too. Returns the time at which it stopped. */
static uint64_t wait_with_credit(struct throttle *throttle, double *credit_ns, double owed_ns,
                                 uint64_t now_ns) {
  uint64_t wait_ns = (uint64_t)fmax(0, owed_ns - *credit_ns);
  uint64_t end_ns = wait_until(throttle, now_ns, now_ns + wait_ns);
  *credit_ns = fmin(MAX_CREDIT_NS, *credit_ns + (double)(end_ns - now_ns) - owed_ns);
  return end_ns;
}

/* Makes the deferred wait. All the time is counted for this region, although other regions of the
 * tier may have made some of the accesses. */
static void pay_deferred_wait(struct throttled_region *region) {
  struct throttle *throttle = region->throttle;
  struct deferred due = throttle->deferred;
  uint64_t now_ns = clock_now_ns();

  /* An estimate must not claim more time than has passed, or the tier would beat its bandwidth. */
  double untimed_ns = fmax(0, (double)(now_ns - throttle->last_wait_ns) - due.timed_ns);
  double machine_ns = due.timed_ns + fmin(due.estimated_ns, untimed_ns);

  uint64_t moved_ns = wait_with_credit(throttle, &throttle->transfer_credit_ns,
                                       due.transfer_ns - machine_ns, now_ns);
  uint64_t end_ns =
      wait_with_credit(throttle, &throttle->latency_credit_ns, due.latency_ns, moved_ns);
  region->counts.modelled_ns += (uint64_t)llround(due.transfer_ns + due.latency_ns);
  region->counts.moving_ns += (uint64_t)ceil(machine_ns) + (moved_ns - now_ns);
  region->counts.busy_ns += (uint64_t)ceil(machine_ns) + (end_ns - now_ns);
  throttle->deferred = (struct deferred){0};
  throttle->last_wait_ns = end_ns;
}

/* Counts traffic on the link to the tier, and defers the wait for it. */
static void add_traffic(struct throttled_region *region, uint64_t bytes, uint64_t transfers) {
  struct throttle *throttle = region->throttle;
  const struct tier_model *model = &throttle->model;
  region->counts.bytes += bytes;
  region->counts.transfers += transfers;
  throttle->deferred.latency_ns += (double)(transfers * model->latency_ns);
  if (model->bytes_per_s)
    throttle->deferred.transfer_ns += (double)bytes * NS_PER_S / (double)model->bytes_per_s;
}

static void evict(struct throttled_region *region) {
  struct local_block *block = &region->local;
  if (block->changed && !block->fetched && block->overwritten < block->bytes)
    add_traffic(region, block->bytes, 1);
  if (block->changed)
    add_traffic(region, block->bytes, 1);
  *block = (struct local_block){0};
}

/* For a copying tier: adds the traffic of the part of an access that starts at `at` and lies in one
 * block. Returns where that part ends. */
static uint64_t use_copy(struct throttled_region *region, struct tier_access access, uint64_t at) {
  struct local_block *block = &region->local;
  if (at < block->start || at >= block->start + block->bytes) {
    evict(region);
    block->start = at - at % region->throttle->block_bytes;
    block->bytes = min_u64(region->throttle->block_bytes, region->region_bytes - block->start);
  }
  uint64_t first = at - block->start;
  uint64_t end = min_u64(access.offset + access.bytes - block->start, block->bytes);
  if (access.kind != TIER_STORE && !block->fetched && end > block->overwritten) {
    add_traffic(region, block->bytes, 1);
    block->fetched = true;
  }
  if (access.kind != TIER_LOAD && first <= block->overwritten)
    block->overwritten = max_u64(block->overwritten, end);
  block->changed |= access.kind != TIER_LOAD;
  block->used_bytes += (access.kind == TIER_UPDATE ? 2 : 1) * (end - first);
  return block->start + end;
}

/* For a coherent tier: adds the traffic of an access's loads, or of its stores. */
static void use_in_place(struct throttled_region *region, struct open_transfer *transfer,
                         struct tier_access access) {
  uint64_t transfers = 0;
  uint64_t end = access.offset + access.bytes;
  for (uint64_t at = access.offset; at < end; at = transfer->next) {
    if (at != transfer->next || at == transfer->block_end) {
      transfer->block_end = round_up(at + 1, region->throttle->block_bytes);
      transfers++;
    }
    transfer->next = min_u64(end, transfer->block_end);
  }
  add_traffic(region, access.bytes, transfers);
}

/* Counts what an access sends over the link. Returns whether the access's real time counts as time
 * on the link, which it does not if the access only reuses the local block. */
static bool count_access(struct throttled_region *region, struct tier_access access) {
  const struct local_block *local = &region->local;
  uint64_t before = region->counts.bytes;
  if (region->throttle->model.copies) {
    for (uint64_t at = access.offset; at < access.offset + access.bytes;)
      at = use_copy(region, access, at);
  } else {
    if (access.kind != TIER_STORE)
      use_in_place(region, &region->loading, access);
    if (access.kind != TIER_LOAD)
      use_in_place(region, &region->storing, access);
  }
  return region->counts.bytes > before ||
         local->used_bytes <= local->bytes * (uint64_t)(local->fetched + local->changed);
}

/* A sample stands for many accesses, so an outlier, such as an interrupted access, is capped. */
static void add_sample(struct access_speed *speed, uint64_t bytes, double took_ns) {
  double max_ns = 4 * speed->ns_per_byte * (double)bytes + 2000;
  speed->ns = SAMPLE_DECAY * speed->ns + fmin(took_ns, max_ns);
  speed->bytes = SAMPLE_DECAY * speed->bytes + (double)bytes;
  speed->ns_per_byte = speed->ns / fmax(1, speed->bytes);
}

/* Returns 0 for an access that is not to be timed. */
uint64_t throttle_begin(struct throttled_region *region, struct tier_access access) {
  struct access_speed *speed = &region->speeds[access.kind];
  if (access.bytes >= LARGE_ACCESS_BYTES)
    return clock_now_ns();
  if (speed->to_skip > 0) {
    speed->to_skip--;
    return 0;
  }
  speed->to_skip = SAMPLE_PERIOD - 1;

  /* Untimed accesses do not pay for reading the clock, so that cost is taken off the sample. */
  uint64_t before_ns = clock_now_ns();
  uint64_t now_ns = clock_now_ns();
  return now_ns + (now_ns - before_ns);
}

void throttle_end(struct throttled_region *region, struct tier_access access, uint64_t start_ns) {
  struct access_speed *speed = &region->speeds[access.kind];
  struct deferred *deferred = &region->throttle->deferred;
  if (start_ns) {
    uint64_t took_ns = max_u64(clock_now_ns(), start_ns) - start_ns;
    if (access.bytes < LARGE_ACCESS_BYTES)
      add_sample(speed, access.bytes, (double)took_ns);
    throttle_charge(region, access, (double)took_ns);
    return;
  }
  if (count_access(region, access))
    deferred->estimated_ns += speed->ns_per_byte * (double)access.bytes;
  if (deferred->transfer_ns + deferred->latency_ns >= MIN_WAIT_NS)
    pay_deferred_wait(region);
}

void throttle_charge(struct throttled_region *region, struct tier_access access, double took_ns) {
  if (count_access(region, access))
    region->throttle->deferred.timed_ns += took_ns;
  pay_deferred_wait(region);
}

void throttle_flush(struct throttled_region *region) {
  if (!region->throttle)
    return;
  evict(region);
  pay_deferred_wait(region);
}
