#include "memory/pacer.h"

#include <math.h>

#include "base/clock.h"
#include "base/numbers.h"

/* Enough to make up for losing the processor for a few time slices. */
#define MOST_CREDIT_NS (20.0 * NS_PER_MS)

struct bill {
  uint64_t bytes, transfers;
};

/* Returns the time at which it stopped. */
static uint64_t wait_until(struct pacer *pacer, uint64_t now_ns, uint64_t due_ns) {
  for (uint64_t since_ns = now_ns; now_ns < due_ns; now_ns = clock_now_ns()) {
    if (now_ns - pacer->beaten_ns > NS_PER_MS) {
      pulse_beat(pacer->pulse);
      pacer->beaten_ns = now_ns;
    }
    clock_back_off(now_ns - since_ns);
  }
  return now_ns;
}

/* Sees that `cost_ns` have passed since `start_ns`, less what `credit_ns` has from earlier
 * overruns. */
static uint64_t spend(struct pacer *pacer, double *credit_ns, double cost_ns, uint64_t start_ns,
                      uint64_t now_ns) {
  now_ns = wait_until(pacer, now_ns, start_ns + (uint64_t)fmax(0, cost_ns - *credit_ns));
  *credit_ns = fmin(MOST_CREDIT_NS, *credit_ns + (double)(now_ns - start_ns) - cost_ns);
  return now_ns;
}

static void pay(struct pacer_lane *lane, struct bill bill, uint64_t start_ns) {
  struct pacer *pacer = lane->pacer;
  uint64_t latency_ns = bill.transfers * pacer->model.latency_ns;
  double wire_ns = pacer->model.bytes_per_s
                       ? (double)bill.bytes * NS_PER_S / (double)pacer->model.bytes_per_s
                       : 0;
  uint64_t moved_ns = spend(pacer, &pacer->wire_credit_ns, wire_ns, start_ns, clock_now_ns());
  uint64_t end_ns = spend(pacer, &pacer->latency_credit_ns, (double)latency_ns, moved_ns, moved_ns);
  lane->counts.bytes += bill.bytes;
  lane->counts.transfers += bill.transfers;
  lane->counts.modelled_ns += latency_ns + (uint64_t)llround(wire_ns);
  lane->counts.moving_ns += moved_ns - start_ns;
  lane->counts.busy_ns += end_ns - start_ns;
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

/* The span lies within one block. */
static void use_copy(struct pacer_lane *lane, uint64_t offset, uint64_t bytes, bool store,
                     struct bill *bill) {
  struct held_block *block = &lane->held;
  uint64_t into = offset % lane->pacer->block_bytes;
  if (block->bytes == 0 || block->start != offset - into) {
    put_down(block, bill);
    block->start = offset - into;
    block->bytes = min_u64(lane->pacer->block_bytes, lane->region_bytes - block->start);
  }
  if (store && into <= block->overwritten)
    block->overwritten = max_u64(block->overwritten, into + bytes);
  block->changed |= store;
  if (!store && !block->fetched && into + bytes > block->overwritten) {
    add_copy(bill, block);
    block->fetched = true;
  }
}

void pacer_charge(struct pacer_lane *lane, uint64_t offset, uint64_t bytes, bool store,
                  uint64_t start_ns) {
  uint64_t block_bytes = lane->pacer->block_bytes;
  struct bill bill = {0};
  for (uint64_t at = offset, end = 0; at < offset + bytes; at = end) {
    end = min_u64(offset + bytes, round_up(at + 1, block_bytes));
    if (lane->pacer->model.copies) {
      use_copy(lane, at, end - at, store, &bill);
      continue;
    }
    bill.bytes += end - at;
    bill.transfers += at != lane->next[store] || at % block_bytes == 0;
    lane->next[store] = end;
  }
  /* A block at hand may be used over and over, which is no business of the link's. */
  lane->held.used_bytes += bytes;
  if (bill.bytes > 0 || lane->held.used_bytes <=
                            lane->held.bytes * (uint64_t)(lane->held.fetched + lane->held.changed))
    pay(lane, bill, start_ns);
}

void pacer_flush(struct pacer_lane *lane) {
  struct bill bill = {0};
  put_down(&lane->held, &bill);
  if (bill.transfers > 0)
    pay(lane, bill, clock_now_ns());
}
