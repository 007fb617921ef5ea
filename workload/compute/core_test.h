/* A known-answer test of each CPU's arithmetic. Comparing digests shows which host computes
 * wrongly, but a wrong value soon spreads to all of its ranks. This shows which core.
 *
 * It multiplies matrices with OpenBLAS. Their entries are whole numbers, of sizes that fill a
 * float's mantissa but never overflow it. So every product and sum is exact in any order, and
 * integer arithmetic gives the answer. */
#pragma once

#include <sched.h>

#include "base/arena.h"

struct wrong_result {
  int cpu;
  uint32_t expected, found; /* the bits of the first wrong float */
};

struct core_test {
  struct core_test_matrices *matrices;
  uint64_t seed;
  uint64_t turns; /* each is on the next CPU that the process may use */
  cpu_set_t tested;
};

void core_test_allocate(struct core_test *test, uint64_t seed, struct arena *arena);

/* Moves this thread to the next CPU, multiplies there for `ns` or until a product is wrong, and
 * moves back. Returns whether all were right. */
bool core_test_next_cpu(struct core_test *test, uint64_t ns, struct wrong_result *wrong);
