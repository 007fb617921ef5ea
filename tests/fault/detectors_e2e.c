/* Detectors and the faults that they are for, on real ranks and as users meet them. */
#include "tests/support/launch.h"

#define SMALL "steps=5 batch.seq_len=16 "
#define IN_A_PRODUCT "'faults=[{kind: compute, site: matmul, step: 3, rank: 1, bit: 30%s}]'"

static void checksums_undo_what_no_memory_code_can_see(void **state) {
  struct run clean = run_job(2, SMALL);
  struct run silent = run_job(2, SMALL IN_A_PRODUCT, "");
  assert_exit(silent.exit, 4);
  assert_int_equal(count_of(&silent, "faults.classes.sdc"), 1);
  assert_string_not_equal(digest_of(&silent), digest_of(&clean));

  struct run caught = run_job(2, SMALL "detect.abft=on " IN_A_PRODUCT, "");
  assert_recovered(&caught, &clean);
  assert_int_equal(count_of(&caught, "faults.classes.due"), 1);
  assert_int_equal(json_count_at(first_event(&caught, "alarm"), "rank"), 1);
  assert_true(json_figure_at(caught.result, "detect.abft.overhead") > 0);
  assert_true(json_is_null(json_at(caught.result, "detect.spike")));
  assert_contains(shell(TRAINMEM " status '%s'", caught.folder.text).out, "abft: 1 alarm;");

  struct run logged = run_job(2, SMALL "detect.abft=on detect.action=log " IN_A_PRODUCT, "");
  assert_exit(logged.exit, 4);
  assert_string_equal(digest_of(&logged), digest_of(&silent));
  assert_string_equal(
      json_text_at(json_array_get(run_lines(&logged, "faults.jsonl"), 0), "detector"), "abft");

  /* The bad core counts as replaced once it has been named. */
  struct run bad =
      run_job(2, SMALL "detect.abft=on checkpoint.every=2steps " IN_A_PRODUCT, ", permanent: on");
  assert_exit(bad.exit, 3);
  assert_contains(bad.exit.err, "step 3: rank 1 on ");
  struct run resumed = resume_job(&bad, 2, "%s", "");
  assert_exit(resumed.exit, 0);
  assert_string_equal(digest_of(&resumed), digest_of(&clean));
  assert_int_equal(count_of(&resumed, "faults.outcomes.recovered"), 1);
}

/* Ranks of one host read large messages in the sender's buffer, which the fault must leave alone.
 */
static void a_message_is_wrong_only_on_the_rank_that_receives_it(void **state) {
  const char *fault = "'faults=[{kind: message, region: weights, rank: 1, bit: 22, count: 9}]'";
  struct run in_place = run_job(2, SMALL "%s", fault);
  struct run copied = run_job(2, SMALL "memory.zero_copy=off %s", fault);
  assert_exit(in_place.exit, 4);
  assert_int_equal(count_of(&in_place, "faults.classes.sdc"), 9);
  assert_string_equal(digest_of(&in_place), digest_of(&copied));
}

static void a_bad_core_that_nothing_detects_outlasts_a_relaunch(void **state) {
  const char *core = "{kind: compute, site: norm, rank: 0, step: 2, bit: 20, permanent: on}";
  struct run whole = run_job(2, SMALL "'faults=[%s]'", core);
  struct run killed =
      run_job(2, SMALL "checkpoint.every=1steps 'faults=[%s, {kind: kill, step: 5}]'", core);
  assert_exit(killed.exit, 4);
  assert_int_equal(count_of(&killed, "launches"), 2);
  assert_string_equal(digest_of(&killed), digest_of(&whole));
}

static void what_cannot_work_is_refused(void **state) {
  static const char *const cases[][2] = {
      {"compute=stream detect.abft=on", "detect.abft: needs compute=real"},
      {"compute=stream 'faults=[{kind: compute}]'", "a compute fault needs compute=real"},
      {"sync.mode=asp optimizer.clip=1", "optimizer.clip: needs sync.mode=bsp"},
      {"world.ranks=4 detect.spike=on", "needs the whole gradient"},
      {"model=embedding detect.nonfinite=on", "an embedding table has none"},
      {"detect.redundant=50", "0.25 or 25%"},
      {"'faults=[{kind: message}]'", "a lone rank gets no messages"},
      {"'faults=[{kind: message, permanent: on}]'", "cannot be permanent"},
      {"'faults=[{kind: bit, site: norm}]'", "site goes only with kind: compute"},
      {"'faults=[{kind: compute, region: master}]'", "has no region or index"},
      {"'faults=[{kind: compute, site: matmul, tensor: model.norm.weight}]'",
       "name a weight matrix"},
      {"'faults=[{kind: bit, duty: 0.5}]'", "duty goes only with kind: intermittent"},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct exit exit = shell(TRAINMEM " run %s --out none", cases[i][0]);
    assert_exit(exit, 2);
    assert_contains(exit.err, cases[i][1]);
  }
  struct run run = run_job(1, SMALL "checkpoint.every=5steps");
  struct exit exit =
      shell(TRAINMEM " run " SMALL "steps=6 optimizer.clip=1 --resume --out '%s'", run.folder.text);
  assert_exit(exit, 2);
  assert_contains(exit.err, "optimizer.clip");
}

RUN_TESTS(TEST(checksums_undo_what_no_memory_code_can_see),
          TEST(a_message_is_wrong_only_on_the_rank_that_receives_it),
          TEST(a_bad_core_that_nothing_detects_outlasts_a_relaunch),
          TEST(what_cannot_work_is_refused))
