/* Random jobs, each against the simplest layout of the same training without faults. */
#include "memory/damage.h"
#include "tests/support/jobs.h"

static struct run run_faulty(const struct random_job *drawn, const char *faults) {
  return run_job(random_job_ranks(drawn), "%s %s 'faults=[%s]'", drawn->training, drawn->layout,
                 faults);
}

static void check_exact(const struct random_job *drawn, const struct run *run) {
  char job[2048];
  struct run clean = run_job(drawn->replicas, "%s memory.ecc=none", drawn->training);
  text_format(job, sizeof job, "%s %s", drawn->training, drawn->layout);
  assert_exit(run->exit, 0);
  check(strcmp(digest_of(run), digest_of(&clean)) == 0, "%s\nhas not the digest of\n%s",
        run->exit.command, clean.exit.command);
  assert_int_equal(count_of(run, "bytes.useful"),
                   STEPS * json_count_at(plan_job(random_job_ranks(drawn), job), "bytes.useful"));
  assert_int_equal(count_of(run, "faults.outcomes.fatal") + count_of(run, "faults.outcomes.silent"),
                   0);
  assert_int_equal(
      count_of(run, "faults.outcomes.not_injected") + count_of(run, "faults.unexpected"), 0);
}

/* A third of them have the defaults, a third have any placement, and a third a cache as well. Half
 * have tiers, and half of those with no cache share their weights. */
static struct random_job draw_any_job(struct random *random, int round) {
  struct random_job drawn = draw_job(random);
  if (round % 3 > 0)
    draw_sharing(random, &drawn, round % 3 == 1);
  if (round % 3 > 1)
    draw_cache(random, &drawn, false);
  if (round % 2)
    draw_tiers(random, &drawn);
  if (!drawn.cached && between(random, 0, 1))
    text_append(drawn.layout, sizeof drawn.layout, " memory.share_weights=on");
  return drawn;
}

static void recoverable_faults_leave_the_digest_alone(void **state) {
  struct random random = test_random();
  for (int round = 0; round < test_rounds(30); round++) {
    struct random_job drawn = draw_any_job(&random, round);
    char faults[1024];
    draw_recoverable_faults(&random, &drawn, region_names, REGION_COUNT, faults, sizeof faults);
    struct run run = run_faulty(&drawn, faults);
    check_exact(&drawn, &run);
    /* A symbol code corrects the doubles that fall within one symbol. */
    assert_true(count_of(&run, "faults.outcomes.recovered") >=
                (strstr(drawn.layout, "ssc-dsd") ? 1 : STEPS));
  }
}

/* Only three or more wrong bits in a word can fool SEC-DED. So the decoder must have passed a word
 * of each silent fault, and that fault must be wide, unless two faults met in a word. Any other
 * silent fault means that recovery let wrong data through. Returns how many there are. */
static uint64_t check_silent_faults(const struct random_job *drawn, const struct run *run) {
  uint64_t count = 0;
  size_t i = 0;
  json_t *fault = NULL;
  json_t *faults = run_lines(run, "faults.jsonl");
  json_array_foreach(faults, i, fault) {
    if (strcmp(json_text_at(fault, "outcome"), "silent") != 0)
      continue;
    bool wide = strcmp(json_text_at(fault, "kind"), "double") != 0;
    check(strstr(drawn->layout, "secded") && json_count_at(fault, "words_silent") > 0 &&
              (wide || count_of(run, "faults.collisions") > 0),
          "%s\nlet fault %s through, which the code detects", run->exit.command,
          json_text_at(fault, "id"));
    count++;
  }
  assert_int_equal(count, count_of(run, "faults.outcomes.silent"));
  return count;
}

/* A stop must follow a fatal fault, say what was lost where, and give no digest. */
static void check_honest_stop(const struct run *run) {
  const char *error = json_text_at(run->result, "error");
  check(count_of(run, "faults.outcomes.fatal") > 0 && json_is_null(json_at(run->result, "digest")),
        "%s\nstopped with no fatal fault: %s", run->exit.command, run->exit.err);
  assert_string_equal(json_text_at(run->result, "status"), "unrecoverable");
  assert_contains(error, " lost ");
  assert_contains(error, " bytes at offset ");
  assert_null(strstr(error, "there is no second copy")); /* every storm has redundancy */
}

/* Past what is promised: many uncorrectable faults in a step, some wide or permanent, which also
 * strike during repairs. */
static void a_storm_gives_the_right_digest_or_an_honest_stop(void **state) {
  struct random random = test_random();
  int survived = 0;
  int round = 0;
  /* A few storms may all be too much, so it goes on until one is survived. */
  for (; round < test_rounds(16) || (survived == 0 && round < 32); round++) {
    struct random_job drawn = draw_any_job(&random, round);
    static const char *const extras[] = {
        "kind: double, permanent: true", "kind: word", "kind: row",
        "kind: row, permanent: true",    "kind: bank", "kind: column, permanent: true"};
    char faults[512] = "{kind: double, rate: 2/step}";
    text_append(faults, sizeof faults, ", {%s, count: 2}", PICK(&random, extras));
    for (enum region_id region = 0; region < REGION_COUNT; region++)
      if (region_is_owned(region) || region == REGION_REDUNDANCY)
        text_append(faults, sizeof faults, ", {kind: double, region: %s, rate: %d/step}",
                    region_names[region], between(&random, 0, 1 + round % 8));
    struct run run = run_faulty(&drawn, faults);
    survived += run.exit.code == 0;
    uint64_t silent = check_silent_faults(&drawn, &run);
    assert_int_equal(count_of(&run, "faults.unexpected"), 0);
    if (run.exit.code == 3)
      check_honest_stop(&run);
    else if (silent > 0)
      assert_exit(run.exit, 4);
    else
      check_exact(&drawn, &run);
  }
  print_message("%d of %d storms were survived\n", survived, round);
  assert_true(survived > 0);
}

RUN_TESTS(TEST(recoverable_faults_leave_the_digest_alone),
          TEST(a_storm_gives_the_right_digest_or_an_honest_stop))
