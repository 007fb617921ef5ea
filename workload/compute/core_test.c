#include "workload/compute/core_test.h"

#include <cblas.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/random.h"

/* OpenBLAS runs a product of this size on the calling thread. A sum of SIDE terms takes 6 of a
 * float's 24 bits, and the two factors of a term share the rest. */
enum { SIDE = 64, ENTRIES = SIDE * SIDE, TERM_BITS = 18 };

struct core_test_matrices {
  float left[ENTRIES], right[ENTRIES], expected[ENTRIES], found[ENTRIES];
};

void core_test_allocate(struct core_test *test, uint64_t seed, struct arena *arena) {
  *test =
      (struct core_test){.seed = seed, .matrices = arena_alloc(arena, 1, sizeof *test->matrices)};
}

/* Odd numbers are never zero, so no sum can be a negative zero. */
static void fill_with_odd_numbers(float *matrix, unsigned bits, struct random *random) {
  for (size_t i = 0; i < ENTRIES; i++) {
    int64_t number = (int64_t)random_below(random, UINT64_C(2) << bits) - (INT64_C(1) << bits);
    matrix[i] = (float)(number | 1);
  }
}

static void set_problem(struct core_test_matrices *matrices, struct random random) {
  unsigned left_bits = 1 + (unsigned)random_below(&random, TERM_BITS - 1);
  fill_with_odd_numbers(matrices->left, left_bits, &random);
  fill_with_odd_numbers(matrices->right, TERM_BITS - left_bits, &random);
  for (size_t row = 0; row < SIDE; row++) {
    int32_t sums[SIDE] = {0};
    for (size_t term = 0; term < SIDE; term++)
      for (size_t column = 0; column < SIDE; column++)
        sums[column] += (int32_t)matrices->left[row * SIDE + term] *
                        (int32_t)matrices->right[term * SIDE + column];
    for (size_t column = 0; column < SIDE; column++)
      matrices->expected[row * SIDE + column] = (float)sums[column];
  }
}

static bool multiplies_rightly(struct core_test_matrices *matrices, struct wrong_result *wrong) {
  cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, SIDE, SIDE, SIDE, 1, matrices->left, SIDE,
              matrices->right, SIDE, 0, matrices->found, SIDE);
  int differences = 0;
  for (size_t i = 0; i < ENTRIES; i++)
    differences += matrices->found[i] != matrices->expected[i];
  if (differences == 0)
    return true;
  size_t first = 0;
  while (first + 1 < ENTRIES && matrices->found[first] == matrices->expected[first])
    first++;
  wrong->cpu = sched_getcpu();
  memcpy(&wrong->expected, &matrices->expected[first], sizeof wrong->expected);
  memcpy(&wrong->found, &matrices->found[first], sizeof wrong->found);
  return false;
}

static void move_to_cpu(const cpu_set_t *allowed, uint64_t turn) {
  uint64_t to_skip = turn % (uint64_t)CPU_COUNT(allowed);
  int cpu = 0;
  while (!CPU_ISSET(cpu, allowed) || to_skip-- > 0)
    cpu++;
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(cpu, &one);
  sched_setaffinity(0, sizeof one, &one);
}

bool core_test_next_cpu(struct core_test *test, uint64_t ns, struct wrong_result *wrong) {
  uint64_t turn = test->turns++;
  cpu_set_t allowed;
  bool can_move = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
  if (can_move)
    move_to_cpu(&allowed, turn);
  set_problem(test->matrices, (struct random){random_key(test->seed, PURPOSE_CORE_TEST, turn), 0});
  uint64_t end_ns = clock_now_ns() + ns;
  bool right = true;
  do {
    right = multiplies_rightly(test->matrices, wrong);
  } while (right && clock_now_ns() < end_ns);
  CPU_SET(sched_getcpu(), &test->tested);
  if (can_move)
    sched_setaffinity(0, sizeof allowed, &allowed);
  return right;
}
