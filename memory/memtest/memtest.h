/* A test of the real memory under a rank's regions, which runs between steps and leaves their
 * contents as they were. Training alone is a poor test: some bits of its floats never change, and
 * much of what it stores is overwritten without being read. The test has two parts.
 *
 * - Inversion makes three passes over everything. They verify the data under the code, and store it
 *   XORed with a new random key, then with that key's inverse, and then plain again. Each bit holds
 *   each value for a whole pass, which gives a weak cell time to leak.
 * - Bus patterns go over one window at a time, whose data is set aside meanwhile.
 *
 * Nothing else may touch the regions during a call. Errors go to the memory's listener. Pages that
 * are lost, or that the memory's observer follows, are left out, and so is a GPU's memory. */
#pragma once

#include "base/keepalive.h"
#include "memory/memory.h"
#include "memory/memtest/patterns.h"

/* Memory that the job does not use, and that holds only the test's patterns. */
struct filler {
  uint8_t *start;
  uint64_t bytes;
};

/* Every member is a uint64_t, as in struct counters. */
struct memtest_counts {
  uint64_t rounds;
  uint64_t checked_bytes;             /* read and verified, check bits included */
  uint64_t inverted_bytes, invert_ns; /* the part of those that inversion checked, and its time */
};

struct memtest {
  struct memory *memory;
  struct filler filler;
  struct keepalive keepalive; /* it must not touch the regions */
  uint64_t seed;

  uint64_t window_bytes;
  struct stored_bits set_aside; /* room for a window's data and check bits */
  int window_area;              /* with `window_offset`, where the next window begins */
  uint64_t window_offset;

  struct memtest_counts counts;
  uint64_t covered_bytes; /* the most whose bits one round has checked as both 0 and 1 */
};

/* The caller sets `filler` and `keepalive` afterwards. */
void memtest_allocate(struct memtest *test, struct memory *memory, uint64_t seed,
                      struct arena *arena);

/* Gives new filler its first pattern. */
void memtest_fill(struct filler filler, enum isa isa, struct keepalive keepalive);

/* Checks every bit as 0 and as 1, and puts the bus patterns through the next few windows. */
void memtest_run_round(struct memtest *test);

/* Puts the bus patterns through the next window, which takes a few milliseconds. Returns false if
 * there is no memory to test. */
bool memtest_run_window(struct memtest *test);
