/* Runs under pin faults and faults of a few lanes, and under the codes of DDR5 and HBM3. */
#include "tests/support/launch.h"

#define JOB "steps=2 compute=stream batch.seq_len=8 batch.microbatches=1 memory.retire=off "

static void check_corrected(const char *keys, const struct run *clean) {
  struct run run = run_job(1, JOB "%s", keys);
  assert_exit(run.exit, 0);
  assert_string_equal(digest_of(&run), digest_of(clean));
  assert_int_equal(count_of(&run, "faults.outcomes.corrected"), 1);
}

static void each_code_corrects_what_fits_in_its_symbol(void **state) {
  struct run clean = run_job(1, JOB);
  check_corrected("'faults=[{kind: pin, permanent: on, step: 2}]'", &clean);
  check_corrected("memory.ecc=hbm3 dram.preset=hbm 'faults=[{kind: pin, step: 2}]'", &clean);
  check_corrected("memory.ecc=ddr5-ondie dram.preset=ddr5 "
                  "'faults=[{kind: bank, permanent: on, step: 2}]'",
                  &clean);
  struct run whole_row = run_job(
      1, JOB "memory.ecc=hbm3 dram.preset=hbm 'faults=[{kind: row, region: master, step: 2}]'");
  assert_exit(whole_row.exit, 3);
}

/* Under SEC-DED, a row of all four lanes would end either run. */
static void a_tables_lanes_reach_the_run_and_its_replay(void **state) {
  write_text("t.yaml", "row: {lanes: 1, transient: 1000}\n");
  struct run first = run_job(1, JOB "'faults=[{table: t.yaml, devices: 1e6, step_time: 3h}]'");
  struct run again = run_job(1, JOB "'faults=[{replay: %s}]'", first.folder.text);
  assert_exit(first.exit, 0);
  assert_exit(again.exit, 0);
  assert_true(count_of(&again, "faults.outcomes.corrected") > 0);
  assert_int_equal(json_count_at(json_array_get(run_lines(&again, "faults.jsonl"), 0), "lanes"), 1);
}

RUN_TESTS(TEST(each_code_corrects_what_fits_in_its_symbol),
          TEST(a_tables_lanes_reach_the_run_and_its_replay))
