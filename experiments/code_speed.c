/* Prints how fast one core verifies and encodes under each code, beside a plain read, on a region
 * far larger than the cache. Each round times the plain read and then every code, and the figures
 * are medians over rounds. */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "memory/plain.h"
#include "memory/region.h"

enum { ROUNDS = 9, MAX_CODES = 8, VERIFY = 0, ENCODE = 1 };
#define BYTES (256 * MIB)

static int ascending(const void *left, const void *right) {
  return (*(const double *)left > *(const double *)right) -
         (*(const double *)left < *(const double *)right);
}

static double median(double *values) {
  qsort(values, ROUNDS, sizeof *values, ascending);
  return values[ROUNDS / 2];
}

static double gbps_since(uint64_t start_ns) {
  return (double)BYTES / (double)(clock_now_ns() - start_ns);
}

static double time_pass(struct region *region, int direction) {
  static _Alignas(64) uint8_t piece[PIECE_BYTES] = {1};
  uint64_t start_ns = clock_now_ns();
  for (uint64_t at = 0; at < BYTES; at += PIECE_BYTES) {
    if (direction == ENCODE)
      region_store(region, at, PIECE_BYTES, piece);
    else if (!region_load(region, at, PIECE_BYTES, piece))
      abort();
  }
  return gbps_since(start_ns);
}

static void measure(enum isa isa, struct arena *arena) {
  double plain[ROUNDS];
  double speeds[MAX_CODES][2][ROUNDS];
  for (int round = 0; round < ROUNDS; round++) {
    uint64_t start_ns = clock_now_ns();
    plain_pass(isa, PLAIN_READ, false, arena->base, BYTES);
    plain[round] = gbps_since(start_ns);
    for (int code = 0; code_names[code]; code++) {
      struct memory memory;
      struct arena rewound = {.base = arena->base};
      memory_carve(
          &memory,
          &(struct memory_options){.bytes[REGION_MASTER] = BYTES, .code = codes[code], .isa = isa},
          &rewound);
      speeds[code][ENCODE][round] = time_pass(&memory.regions[REGION_MASTER], ENCODE);
      speeds[code][VERIFY][round] = time_pass(&memory.regions[REGION_MASTER], VERIFY);
    }
  }
  double read = median(plain);
  printf("%s: plain read %.1f GB/s\n", isa_names[isa], read);
  for (int code = 0; code_names[code]; code++) {
    double verify = median(speeds[code][VERIFY]);
    double encode = median(speeds[code][ENCODE]);
    printf("  %-9s verify %5.1f GB/s (%.2f)  encode %5.1f GB/s (%.2f)\n", code_names[code], verify,
           verify / read, encode, encode / read);
  }
}

int main(void) {
  struct arena arena = {.used_bytes = 2 * BYTES};
  struct error error;
  if (!arena_map(&arena, true, &error)) {
    fprintf(stderr, "%s\n", error.message);
    return error.code;
  }
  plain_pass(isa_best(), PLAIN_UPDATE, false, arena.base, BYTES);
  for (enum isa isa = isa_best() == ISA_SCALAR ? ISA_SCALAR : ISA_AVX2; isa <= isa_best(); isa++)
    measure(isa, &arena);
  arena_unmap(&arena);
  return 0;
}
