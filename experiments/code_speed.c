/* Prints how fast one core reads, loads and stores under each code, on a region far larger than the
 * cache, as a line of JSON for each. A read only verifies and sums, and a load also copies out.
 *
 * Slices of unprotected reading alternate with slices of each kind of work, so that both meet the
 * same load from the host. A figure is the median ratio of their speeds, with check bytes counted.
 */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/statistics.h"
#include "memory/fused_access.h"
#include "memory/host/bandwidth_kernels.h"

enum work { READ, LOAD, STORE, WORKS };
enum { SLICES = 64, TURNS = 32 };
enum { READ_BYTES = 128 * 1024 }; /* at a time, as in `stream` */
#define SLICE_BYTES (16 * MIB)

static double seconds_of(struct region *region, enum work work, uint64_t start) {
  static _Alignas(64) uint8_t piece[PIECE_BYTES] = {1};
  uint64_t sums[READ_BYTES / SUM_BYTES];
  uint64_t bytes = work == READ ? READ_BYTES : PIECE_BYTES;
  uint64_t start_ns = clock_now_ns();
  for (uint64_t at = start; at < start + SLICE_BYTES; at += bytes) {
    if (work == STORE)
      region_store(region, at, bytes, piece);
    else if (work == READ ? region_try_sums(region, at, bytes, sums) < bytes
                          : !region_load(region, at, bytes, piece))
      abort();
  }
  return clock_seconds(clock_now_ns() - start_ns);
}

static void measure(enum isa isa, int code, const struct arena *arena) {
  struct memory memory;
  struct arena rewound = {.base = arena->base};
  struct memory_options options = {
      .bytes[REGION_MASTER] = SLICES * SLICE_BYTES, .code = codes[code], .isa = isa};
  struct region *region = &memory.regions[REGION_MASTER];
  double moved = 1 + (double)code_check_bytes(codes[code], SLICE_BYTES) / SLICE_BYTES;
  double raw_gbps[TURNS];
  double ratios[WORKS][TURNS];
  uint64_t slice = 0;
  memory_allocate(&memory, &options, &rewound);
  for (uint64_t page = 0; page < region->bytes / PAGE_BYTES; page++)
    region->pages[page] = (struct page){0};
  for (uint64_t at = 0; at < region->bytes; at += SLICE_BYTES)
    seconds_of(region, STORE, at);
  for (int turn = 0; turn < TURNS; turn++) {
    struct bandwidth_loop raw = bandwidth_loop_over(
        isa, BANDWIDTH_READ, false, region->data + slice++ % SLICES * SLICE_BYTES, SLICE_BYTES);
    uint64_t start_ns = clock_now_ns();
    bandwidth_advance(&raw, SLICE_BYTES);
    double raw_s = clock_seconds(clock_now_ns() - start_ns);
    raw_gbps[turn] = SLICE_BYTES / raw_s / 1e9;
    for (enum work work = 0; work < WORKS; work++)
      ratios[work][turn] = moved * raw_s / seconds_of(region, work, slice++ % SLICES * SLICE_BYTES);
  }
  printf("{\"isa\": \"%s\", \"code\": \"%s\", \"plain_gbps\": %.3f, \"read\": %.3f, "
         "\"load\": %.3f, \"store\": %.3f}\n",
         isa_names[isa], code_names[code], median_sort(raw_gbps, TURNS),
         median_sort(ratios[READ], TURNS), median_sort(ratios[LOAD], TURNS),
         median_sort(ratios[STORE], TURNS));
}

int main(void) {
  struct arena arena = {.used_bytes = SLICES * SLICE_BYTES * 3 / 2};
  struct error error;
  if (!arena_map(&arena, true, &error)) {
    fprintf(stderr, "%s\n", error.message);
    return error.code;
  }
  for (enum isa isa = 0; isa < ISA_COUNT; isa = isa_after(isa))
    for (int code = 0; (isa > ISA_SCALAR || isa == isa_best()) && code_names[code]; code++)
      measure(isa, code, &arena);
  arena_unmap(&arena);
  return 0;
}
