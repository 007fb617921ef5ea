/* Counter-based random numbers. A draw depends only on its key and counter, never on what was
 * drawn before or on which rank draws it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* These values are part of every digest: add to the list, never renumber it. */
enum purpose {
  PURPOSE_WEIGHTS = 1,
  PURPOSE_SAMPLES = 2,
  PURPOSE_CORPUS = 3,
  PURPOSE_DIGEST = 4,
  PURPOSE_STREAM = 5,
  PURPOSE_FAULTS = 6,
  PURPOSE_ARRIVALS = 7,
  PURPOSE_PATTERNS = 8,
  PURPOSE_TRIALS = 9,
  PURPOSE_ROUTING = 10,
  PURPOSE_ADDENDS = 11,
  PURPOSE_VIRTUAL_PEERS = 12,
  PURPOSE_REDUNDANT_WORK = 13,
  PURPOSE_OTHER_SEEDS = 14,
  PURPOSE_MEMTEST = 15,
  PURPOSE_CORE_TEST = 16,
};

/* Derives the key of an independent sequence. `subject` tells apart sequences of one purpose. */
uint64_t random_key(uint64_t seed, enum purpose purpose, uint64_t subject);

/* Returns draw number `counter` of the sequence. It also serves to hash two numbers into one. */
uint64_t random_at(uint64_t key, uint64_t counter);

/* Successive draws under one key. */
struct random {
  uint64_t key;
  uint64_t counter;
};

/* Uniform in [0, bound). */
uint64_t random_below(struct random *random, uint64_t bound);

/* Uniform in (0, 1). It is never 0 or 1, so its logarithm is finite. */
double random_fraction(struct random *random);

/* Fills `out` with elements `first` onwards of the sequence under `key`. They are uniform, with
 * mean 0 and the given standard deviation. */
void random_floats(uint64_t key, uint64_t first, size_t count, float deviation, float *out);

uint64_t hash_bytes(const void *data, size_t bytes);
