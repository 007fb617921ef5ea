/* One copy of the weights for a host's replicas. tests/fault/property_e2e.c covers it under random
 * jobs and faults.
 */
#include "fault/inject/poison_page.h"
#include "tests/support/launch.h"

#define SHARED " memory.share_weights=on "
#define JOB "steps=6 batch.seq_len=16"

static void sharing_lowers_memory_and_messages_as_planned(void **state) {
  const char *job = "model=bench-33m compute=stream steps=1 batch.seq_len=4 batch.microbatches=1";
  char shared_job[256];
  text_format(shared_job, sizeof shared_job, "%s" SHARED, job);
  json_t *plans[] = {plan_job(3, job), plan_job(3, shared_job)};
  struct run runs[] = {run_job(3, "%s", job), run_job(3, "%s", shared_job)};
  double copy = json_figure_at(plans[0], "memory.regions.weights.bytes") * 9 / 8;
  assert_string_equal(digest_of(&runs[0]), digest_of(&runs[1]));
  assert_near(json_figure_at(plans[0], "memory.total_bytes") -
                  json_figure_at(plans[1], "memory.total_bytes"),
              2 * copy, copy / 50);
  assert_near(count_of(&runs[0], "memory.resident_bytes") -
                  count_of(&runs[1], "memory.resident_bytes"),
              2 * copy, copy / 5);
  assert_int_equal(count_of(&runs[1], "cache.message_bytes.weights"),
                   json_count_at(plans[1], "bytes.sent.weights"));
  assert_near(json_figure_at(plans[1], "bytes.sent.weights"),
              json_figure_at(plans[0], "bytes.sent.weights") / 3, 1024);
}

static const json_t *only_fault(const struct run *run) {
  return json_array_get(run_lines(run, "faults.jsonl"), 0);
}

/* Stuck cells are wrong from each pull on, whatever the timing. */
#define STUCK(kind)                                                                                \
  " memory.retire=off 'faults=[{kind: " kind ", permanent: true, region: weights, rank: 1, step: " \
  "2, tensor: lm_head.weight, index: 7, bit: 20}]'"

static void a_fault_reaches_every_rank_that_maps_it(void **state) {
  struct run clean = run_job(3, JOB);
  struct run alone = run_job(3, JOB STUCK("bit"));
  struct run shared = run_job(3, JOB SHARED STUCK("bit"));
  assert_exit(shared.exit, 0);
  assert_string_equal(digest_of(&shared), digest_of(&clean));
  assert_int_equal(json_count_at(only_fault(&alone), "borrowers_reached"), 0);
  assert_int_equal(json_count_at(only_fault(&shared), "rank"), 0);
  assert_string_equal(json_text_at(only_fault(&shared), "outcome"), "corrected");

  struct run replayed = run_job(
      3, JOB SHARED "memory.retire=off 'faults=[{replay: %s/faults.jsonl}]'", alone.folder.text);
  assert_string_equal(json_text_at(only_fault(&replayed), "outcome"), "corrected");

  /* With no code the rank that writes the copy does not correct it for the others. */
  struct run bare = run_job(3, JOB SHARED "memory.ecc=none" STUCK("double"));
  assert_exit(bare.exit, 4);
  assert_int_equal(json_count_at(only_fault(&bare), "borrowers_reached"), 2);
  assert_string_equal(json_text_at(only_fault(&bare), "outcome"), "silent");
}

/* The reading rank is delayed, so it reads what was struck after the writing rank had finished. */
static void wrong_bits_that_a_reader_used_are_silent(void **state) {
  struct run clean = run_job(2, "steps=1 compute=stream memory.ecc=none");
  struct run run =
      run_job(2, "steps=1 compute=stream memory.ecc=none" SHARED
                 "'faults=[{kind: slow, rank: 1, step: 1, delay: 500ms, region: data}, "
                 "{kind: bit, region: weights, count: 40}]'");
  const json_t *faults = run_lines(&run, "faults.jsonl");
  uint64_t reached = 0;
  assert_exit(run.exit, 4);
  assert_string_not_equal(digest_of(&run), digest_of(&clean));
  for (size_t i = 0; i < json_array_size(faults); i++) {
    const json_t *fault = json_array_get(faults, i);
    reached += json_count_at(fault, "borrowers_reached");
    if (json_count_at(fault, "borrowers_reached") > 0)
      assert_string_equal(json_text_at(fault, "outcome"), "silent");
  }
  assert_true(reached > 0);
}

/* A trial is unexplained if its digest changed and the ledger did not say so. */
static void no_wrong_digest_escapes_the_ledger(void **state) {
  static const char *const codes[] = {"none", "secded"};
  for (size_t i = 0; i < COUNT_OF(codes); i++) {
    struct exit exit = shell(
        TRAINMEM " campaign steps=2 compute=stream batch.seq_len=4 memory.ecc=%s" SHARED
                 "'faults=[{kind: bit, region: weights}, {kind: word, region: weights}, {kind: "
                 "column, region: weights, permanent: true}]' --trials %d --ranks 3 --json",
        codes[i], test_rounds(100));
    json_t *result = keep(json_loads(exit.out, 0, NULL));
    assert_exit(exit, 0);
    assert_int_equal(json_count_at(result, "trials"), test_rounds(100));
    assert_int_equal(json_count_at(result, "unexplained"), 0);
  }
}

static void a_shared_copy_is_repaired_for_all(void **state) {
  static const char *const tiers[] = {"dram", "file:t.bin", "cxl-pool"};
  struct error ignored;
  struct run clean = run_job(4, JOB " pipeline.stages=2");
  for (size_t i = 0; i < COUNT_OF(tiers); i++) {
    struct run run = run_job(
        4,
        JOB SHARED "pipeline.stages=2 memory.place.weights=%s 'checkpoint.every=2 steps' "
                   "'memory.scrub=1 steps' "
                   "'faults=[{kind: double, region: weights, step: 1}, {kind: %s, region: weights, "
                   "step: 2}, {kind: double, permanent: true, region: weights, step: 3}, "
                   "{kind: bit, region: weights, rate: 5/step}%s]'",
        tiers[i], poison_possible(&ignored) ? "poison" : "double",
        i == 1 ? ", {kind: kill, rank: 0, step: 6}" : "");
    assert_exit(run.exit, 0);
    assert_string_equal(digest_of(&run), digest_of(&clean));
    assert_int_equal(count_of(&run, "faults.unexpected"), 0);
    assert_true(count_of(&run, "faults.outcomes.recovered") >= 3);
  }
}

static void what_cannot_be_shared_is_refused(void **state) {
  static const char *const keys[] = {"cache.size=100KiB", "cache.protocol=directory",
                                     "sync.mode=asp", "embedding",
                                     "recovery.spares=1 recovery.redundancy=mirror"};
  for (size_t i = 0; i < COUNT_OF(keys); i++) {
    struct exit exit = shell(TRAINMEM " plan %s" SHARED "--ranks 3", keys[i]);
    assert_exit(exit, 2);
    assert_contains(exit.err, "memory.share_weights: ");
  }
}

RUN_TESTS(TEST(sharing_lowers_memory_and_messages_as_planned),
          TEST(a_fault_reaches_every_rank_that_maps_it),
          TEST(wrong_bits_that_a_reader_used_are_silent), TEST(no_wrong_digest_escapes_the_ledger),
          TEST(a_shared_copy_is_repaired_for_all), TEST(what_cannot_be_shared_is_refused))
