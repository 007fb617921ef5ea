/* Random jobs, each against the plainest layout of the same training without faults. */
#include "memory/damage.h"
#include "tests/jobs.h"

static struct run run_faulty(const struct trial *trial, const char *faults) {
  return run_job(trial->replicas * trial->stages, "%s %s 'faults=[%s]'", trial->training,
                 trial->layout, faults);
}

static void check_exact(const struct trial *trial, const struct run *run) {
  char job[1024];
  struct run clean = run_job(trial->replicas, "%s memory.ecc=none", trial->training);
  text_format(job, sizeof job, "%s %s", trial->training, trial->layout);
  assert_exit(run->exit, 0);
  check(strcmp(digest_of(run), digest_of(&clean)) == 0, "%s\nhas not the digest of\n%s",
        run->exit.command, clean.exit.command);
  assert_int_equal(
      count_of(run, "bytes.useful"),
      STEPS * json_count_at(plan_job(trial->replicas * trial->stages, job), "bytes.useful"));
  assert_int_equal(count_of(run, "faults.outcomes.fatal") + count_of(run, "faults.outcomes.silent"),
                   0);
  assert_int_equal(
      count_of(run, "faults.outcomes.not_injected") + count_of(run, "faults.unexpected"), 0);
}

/* One uncorrectable fault in each step, and under SEC-DED single bits at any time. */
static void recoverable_faults_leave_the_digest_alone(void **state) {
  struct random random = test_random();
  for (int round = 0; round < test_rounds(24); round++) {
    struct trial trial = draw_trial(&random);
    char faults[1024] = "";
    for (int step = 1; step <= STEPS; step++)
      text_append(faults, sizeof faults, "{kind: %s, step: %d, region: %s},",
                  trial.crc && step % 2 ? "bit" : "double", step,
                  region_names[random_below(&random, REGION_COUNT)]);
    if (!trial.crc)
      text_append(faults, sizeof faults, "{kind: bit, rate: 3/step}, {kind: bit, step: %d}",
                  between(&random, 1, STEPS));
    struct run run = run_faulty(&trial, faults);
    check_exact(&trial, &run);
    /* A symbol code corrects the doubles that fall within one symbol. */
    assert_true(count_of(&run, "faults.outcomes.recovered") >=
                (strstr(trial.layout, "ssc-dsd") ? 1 : STEPS));
  }
}

/* Past what is promised: many uncorrectable faults in a step, some wide or permanent, which also
 * strike during repairs. */
static void a_storm_gives_the_right_digest_or_an_honest_stop(void **state) {
  struct random random = test_random();
  int survived = 0;
  for (int round = 0; round < test_rounds(16); round++) {
    struct trial trial = draw_trial(&random);
    static const char *const extras[] = {
        "kind: double, permanent: true", "kind: word", "kind: row",
        "kind: row, permanent: true",    "kind: bank", "kind: column, permanent: true"};
    char faults[512] = "{kind: double, rate: 2/step}";
    text_append(faults, sizeof faults, ", {%s, count: 2}", PICK(&random, extras));
    for (enum region_id region = 0; region < REGION_COUNT; region++)
      if (region_is_owned(region) || region == REGION_REDUNDANCY)
        text_append(faults, sizeof faults, ", {kind: double, region: %s, rate: %d/step}",
                    region_names[region], between(&random, 0, 1 + round % 8));
    struct run run = run_faulty(&trial, faults);
    survived += run.exit.code == 0;
    if (run.exit.code == 3)
      assert_true(count_of(&run, "faults.outcomes.fatal") > 0 &&
                  json_is_null(json_at(run.result, "digest")));
    else if (run.exit.code == 4) /* three wrong bits in a word can fool SEC-DED */
      assert_true(count_of(&run, "faults.outcomes.silent") > 0 && strstr(trial.layout, "secded"));
    else
      check_exact(&trial, &run);
  }
  print_message("%d of %d storms were survived\n", survived, test_rounds(16));
  assert_true(survived > 0);
}

RUN_TESTS(TEST(recoverable_faults_leave_the_digest_alone),
          TEST(a_storm_gives_the_right_digest_or_an_honest_stop))
