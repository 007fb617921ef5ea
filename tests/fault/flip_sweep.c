/* Flips bits in each rank's protected memory at its calls in a step, on the loopback
 * transport. The flips come from outside the program's own injector, so they also strike between
 * its hooks: in the middle of a pull, an update or a vote. */
#include "tests/support/fault_sweep.h"

/* SEC-DED corrects one bit, wherever it is. */
static bool allows_for_one_bit(const struct sweep_case *swept) {
  return swept->verdict == SWEEP_UNNOTICED || swept->verdict == SWEEP_REPAIRED;
}

/* Only owned state without redundancy may need a checkpoint, or stop the run. */
static bool allows_for_two_bits(const struct sweep_case *swept) {
  const char *region = swept->outcome.flipped;
  bool owned = strcmp(region, "master") == 0 || text_starts_with(region, "moment");
  if (!owned || !sweep_job_has(swept->job, "redundancy=none"))
    return allows_for_one_bit(swept);
  if (sweep_job_has(swept->job, "checkpoint.every"))
    return swept->verdict == SWEEP_ROLLED_BACK;
  return swept->verdict == SWEEP_STOPPED && strstr(swept->error, region);
}

static void sweep_flips(struct fault_sweep sweep) {
  static const struct sweep_job jobs[] = {
      {4, 0, "pipeline.stages=2 recovery.redundancy=parity"},
      {2, 0, "memory.share_weights=on recovery.redundancy=mirror"},
      {2, 0, "cache.size=6KiB recovery.redundancy=mirror"},
      {2, 1, "compute=real recovery.redundancy=mirror"},
  };
  sweep.random = test_random();
  fault_sweep_all_layouts(&sweep, 0);
  for (size_t i = 0; i < COUNT_OF(jobs); i++)
    fault_sweep_job(&sweep, &jobs[i]);
  fault_sweep_conclude(&sweep);
  assert_true(sweep.verdicts[SWEEP_REPAIRED] > 0);
}

static void one_flipped_bit_is_corrected(void **state) {
  sweep_flips((struct fault_sweep){.kind = LOOPBACK_FLIP_ONE_BIT,
                                   .stride = fault_sweep_stride_for_effort() * 4,
                                   .allows = allows_for_one_bit});
}

static void two_flipped_bits_are_repaired_or_reported(void **state) {
  sweep_flips((struct fault_sweep){.kind = LOOPBACK_FLIP_TWO_BITS,
                                   .stride = fault_sweep_stride_for_effort(),
                                   .allows = allows_for_two_bits});
}

static void the_sweep_catches_memory_that_has_no_code(void **state) {
  struct fault_sweep sweep = {.kind = LOOPBACK_FLIP_TWO_BITS,
                              .random = test_random(),
                              .allows = allows_for_one_bit,
                              .expects_wrong = true};
  fault_sweep_job(&sweep, &(struct sweep_job){2, 0, "memory.ecc=none"});
  assert_true(sweep.verdicts[SWEEP_WRONG] > 0);
}

RUN_TESTS_AFTER(fault_sweep_setup, TEST(one_flipped_bit_is_corrected),
                TEST(two_flipped_bits_are_repaired_or_reported),
                TEST(the_sweep_catches_memory_that_has_no_code))
