/* Random jobs, each against the plainest layout of the same training without faults. */
#include "memory/damage.h"
#include "memory/isa.h"
#include "tests/launch.h"

enum { STEPS = 6 };

struct trial {
  int replicas, stages;
  bool crc;
  char training[512]; /* the keys that the digest depends on */
  char layout[256];   /* those that it must not */
};

#define PICK(random, array) (array)[random_below(random, COUNT_OF(array))]

static int between(struct random *random, int least, int most) {
  return least + (int)random_below(random, (uint64_t)most - (uint64_t)least + 1);
}

static struct trial draw_trial(struct random *random) {
  static const char *const models[] = {FIXTURES "/gpt2", FIXTURES "/llama", FIXTURES "/llama-tied",
                                       "tiny"};
  static const char *const blocks[] = {"256B", "768B", "5KiB", "16KiB", "256KiB"};
  static const char *const redundancies[] = {"mirror", "parity", "parity recovery.parity_shares=2"};
  static const char *const codes[] = {"secded", "secded",
                                      "ssc-dsd"}; /* those that detect any two bits */
  static const char *const scrubs[] = {"off", "2 steps", "0.3 steps"};
  struct trial trial = {.replicas = between(random, 1, 3)};
  trial.stages = between(random, trial.replicas == 1 ? 2 : 1, trial.replicas == 3 ? 2 : 3);
  trial.crc = between(random, 0, 3) == 0;
  /* A draw to a statement, since the order in which arguments are evaluated is not fixed. */
  text_append(trial.training, sizeof trial.training, "steps=%d 'model=%s'", STEPS,
              PICK(random, models));
  text_append(trial.training, sizeof trial.training, " seed=%d", between(random, 1, 1000000));
  text_append(trial.training, sizeof trial.training, " compute=%s",
              between(random, 0, 1) ? "real" : "stream");
  text_append(trial.training, sizeof trial.training, " batch.seq_len=%d", between(random, 1, 16));
  text_append(trial.training, sizeof trial.training, " batch.micro_size=%d", between(random, 1, 2));
  text_append(trial.training, sizeof trial.training, " batch.microbatches=%d",
              between(random, 1, 5));
  if (between(random, 0, 1))
    text_append(trial.training, sizeof trial.training, " 'data.path=%s/tokens.bin'", FIXTURES);
  int redundancy = between(random, 0, trial.replicas * trial.stages > 2 ? 2 : 1);
  text_append(trial.layout, sizeof trial.layout,
              "recovery.redundancy=%s pipeline.stages=%d memory.ecc=%s", redundancies[redundancy],
              trial.stages, trial.crc ? "crc" : PICK(random, codes));
  text_append(trial.layout, sizeof trial.layout, " 'memory.scrub=%s'", PICK(random, scrubs));
  text_append(trial.layout, sizeof trial.layout, " pipeline.schedule=%s",
              between(random, 0, 1) ? "gpipe" : "1f1b");
  text_append(trial.layout, sizeof trial.layout, " cache.block_size=%s", PICK(random, blocks));
  text_append(trial.layout, sizeof trial.layout, " isa=%s",
              isa_names[between(random, 0, (int)isa_best())]);
  return trial;
}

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
