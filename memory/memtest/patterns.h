/* Data patterns that stress a memory bus, and the loop that writes and checks them. Training data
 * is close to random, so it seldom makes all of a bus's lines switch at once, or one against all
 * the rest. */
#pragma once

#include "memory/ecc/code.h"

enum { PATTERN_WORDS = GRANULE_BYTES / sizeof(uint64_t) };

/* The contents of every granule of a span. */
struct pattern {
  _Alignas(64) uint64_t words[PATTERN_WORDS];
};

/* Each pattern with an odd number is the inverse of the one before it. */
enum { BUS_PATTERNS = 12 };
struct pattern pattern_for_bus(int number);

/* A pattern of which no two words are alike, and that differs for each seed. */
void pattern_set_random(struct pattern *pattern, uint64_t seed, uint64_t key);

struct pattern_swap {
  const struct pattern *expected; /* NULL to write without checking */
  const struct pattern *next;
  bool bypass;          /* write past the cache, so that even a small span goes to DRAM and back */
  struct pattern found; /* gets the granule that differed, as it was read */
};

/* Checks each granule and then overwrites it. Stops before the first that differs, and returns how
 * many bytes are done. */
typedef size_t pattern_kernel(struct pattern_swap *swap, uint8_t *start, size_t bytes);

struct pattern_kernels {
  pattern_kernel *swap;
};
ISA_DECLARE(struct pattern_kernels, pattern_kernels);
const struct pattern_kernels *pattern_kernels_for(enum isa isa);
