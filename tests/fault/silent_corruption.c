/* Faults in results and messages, with and without detectors, in every kind of layout. These jobs
 * run on the loopback transport. */
#include <inttypes.h>

#include "run/scenario/scenario.h"
#include "tests/support/fault_sweep.h"
#include "tests/support/jobs.h"
#include "tests/support/meshes.h"

#define JOB                                                                                        \
  "model=" FIXTURES "/llama-tied steps=3 batch.seq_len=8 batch.microbatches=2 "                    \
  "cache.block_size=2KiB dram.row_model=off memory.bind=off "
#define ALL_DETECTORS "detect.nonfinite=on detect.spike=on detect.abft=on detect.redundant=on "

struct layout {
  int ranks, workers;
  const char *keys;
};

static const struct layout layouts[] = {
    {1, 1, "recompute=full"},
    {2, 2, "recovery.redundancy=mirror optimizer.clip=0.5"},
    {3, 3, "precision=bf16"},
    {2, 2, "pipeline.stages=2 pipeline.schedule=zb-h1"},
    {4, 4, "pipeline.stages=2 recovery.redundancy=parity"},
    {4, 4, "parallel.tensor=2 optimizer.clip=0.5"},
    {2, 2, "sharding.placement=replicated"},
    {3, 2, "sharding.placement=dedicated sharding.servers=1"},
    {2, 2, "sharding.zero=3 recovery.redundancy=mirror"},
    {2, 2, "cache.size=16KiB cache.protocol=directory"},
    {2, 2, "memory.share_weights=on"},
};

static struct layout draw_layout(struct random *random) {
  return PICK(random, layouts);
}

/* Below full effort, a loop over the layouts takes only some of them. */
static size_t layout_stride(void) {
  return min_u64(fault_sweep_stride_for_effort(), COUNT_OF(layouts) / 2);
}

static size_t first_layout(struct random *random) {
  return random_below(random, layout_stride());
}

static bool same_digest(const json_t *a, const json_t *b) {
  return json_is_string(json_at(a, "digest")) &&
         json_equal(json_at(a, "digest"), json_at(b, "digest"));
}

static void assert_unharmed(const json_t *struck, const json_t *clean, const char *keys) {
  check(same_digest(struck, clean), "%s\nchanged the digest", keys);
  assert_true(json_equal(json_at(struck, "loss"), json_at(clean, "loss")));
  assert_int_equal(json_count_at(struck, "bytes.useful"), json_count_at(clean, "bytes.useful"));
  assert_int_equal(json_count_at(struck, "faults.unexpected"), 0);
}

static const json_t *the_fault(void) {
  json_t *faults = read_json_lines("out/faults.jsonl");
  assert_int_equal(json_array_size(faults), 1);
  return json_array_get(faults, 0);
}

static void detectors_change_nothing_in_a_sound_run(void **state) {
  struct random random = test_random();
  for (size_t i = first_layout(&random); i < COUNT_OF(layouts); i += layout_stride()) {
    const json_t *plain = loopback_train(&random, layouts[i].ranks, JOB "%s", layouts[i].keys);
    const json_t *watched =
        loopback_train(&random, layouts[i].ranks, JOB ALL_DETECTORS "%s", layouts[i].keys);
    assert_unharmed(watched, plain, layouts[i].keys);
    assert_true(json_is_null(json_at(plain, "detect")));
    assert_int_equal(json_count_at(watched, "detect.replays"), 0);
  }
}

static void a_wrong_result_is_silent_under_any_code_and_replayed_under_a_detector(void **state) {
  struct random random = test_random();
  for (int round = 0; round < SITE_COUNT + test_rounds(60); round++) {
    struct layout layout = draw_layout(&random);
    enum site site = round % SITE_COUNT;
    bool by_checksums = site <= SITE_ATTENTION && between(&random, 0, 1);
    char job[512];
    char fault[256];
    text_format(job, sizeof job, JOB "%s seed=%d", layout.keys, between(&random, 1, 1000));
    text_format(fault, sizeof fault,
                "faults.0.kind=compute faults.0.site=%s faults.0.step=2 faults.0.bit=%d",
                site_names[site], by_checksums ? 30 : between(&random, 0, 30));
    const json_t *clean = loopback_train(&random, layout.ranks, "%s", job);
    const json_t *silent = loopback_train_to(&random, layout.ranks, CODE_CORRUPT,
                                             "%s %s memory.ecc=chipkill", job, fault);
    assert_int_equal(json_count_at(silent, "faults.classes.sdc"), 1);
    assert_true(json_is_null(json_at(the_fault(), "t_detected_s")));

    const char *detector = by_checksums ? "abft" : "redundant";
    const json_t *caught =
        loopback_train(&random, layout.ranks, "%s %s detect.%s=on", job, fault, detector);
    assert_unharmed(caught, clean, job);
    assert_string_equal(json_text_at(the_fault(), "outcome"), "recovered");
    assert_string_equal(json_text_at(the_fault(), "detector"), detector);
    assert_int_equal(json_count_at(caught, "detect.verdicts.transient"), 1);
    assert_int_equal(json_count_at(caught, "detect.replays"), 1);
    assert_int_equal(json_count_at(caught, "recovery.replay.count"), 1);
  }
}

/* The last two detectors see only the step as a whole, so there the replays find the rank. */
static void a_bad_core_is_named_whichever_detector_notices(void **state) {
  static const struct {
    const char *site, *detector;
  } cases[] = {{"matmul", "abft"},         {"attention", "abft"},   {"norm", "redundant"},
               {"optimizer", "redundant"}, {"matmul", "nonfinite"}, {"matmul", "spike"}};
  struct random random = test_random();
  for (int round = 0; round < 6 + test_rounds(30); round++) {
    struct layout layout = draw_layout(&random);
    size_t at = (size_t)round % COUNT_OF(cases);
    bool on_server = at == 3 && layout.workers < layout.ranks;
    int bad = on_server ? layout.workers : between(&random, 0, layout.workers - 1);
    const json_t *result = loopback_train_to(
        &random, layout.ranks, CODE_UNRECOVERABLE,
        JOB "%s detect.%s=on checkpoint.every=1steps faults.0.kind=compute faults.0.site=%s "
            "faults.0.step=2 faults.0.bit=30 faults.0.permanent=on faults.0.rank=%d",
        layout.keys, cases[at].detector, cases[at].site, bad);
    char words[32];
    text_format(words, sizeof words, "rank %d on ", bad);
    assert_contains(json_text_at(result, "error"), words);
    assert_contains(json_text_at(result, "error"), " computes wrongly");
    assert_int_equal(json_count_at(json_array_get(json_at(result, "detect.bad_ranks"), 0), "rank"),
                     bad);
    assert_int_equal(json_count_at(result, "recovery.rollback.count"), 0);
    assert_int_equal(json_count_at(result, "faults.classes.due"), 1);
    assert_int_equal(json_count_at(result, "faults.unexpected"), 0);
  }
}

/* With a factor of 1, any step that is higher than all before it is a spike. */
static void a_true_spike_is_confirmed_and_then_applied(void **state) {
  const char *job = JOB "steps=4 optimizer.lr=0.3";
  struct random random = test_random();
  for (size_t i = first_layout(&random); i < COUNT_OF(layouts); i += layout_stride()) {
    const json_t *plain = loopback_train(&random, layouts[i].ranks, "%s %s", job, layouts[i].keys);
    const json_t *watched =
        loopback_train(&random, layouts[i].ranks, "%s %s detect.spike=on detect.spike_factor=1",
                       job, layouts[i].keys);
    uint64_t alarms = json_count_at(watched, "detect.spike.alarms");
    assert_unharmed(watched, plain, layouts[i].keys);
    assert_true(alarms > 0);
    assert_int_equal(json_count_at(watched, "detect.verdicts.genuine"), alarms);
    assert_int_equal(json_count_at(watched, "detect.replays"), 3 * alarms);
  }
}

/* Of so many faults, some are sure to make a value huge, which GPT-2's LayerNorm does not hide. One
 * replay then removes them all. */
static void a_replay_fetches_and_sends_everything_again(void **state) {
  static const char *const faults[] = {
      "kind=message faults.0.region=weights", "kind=message faults.0.region=gradients",
      "kind=message faults.0.region=activations", "kind=bit faults.0.region=weights",
      "kind=bit faults.0.region=gradients"};
  const char *job =
      JOB "model=" FIXTURES "/gpt2 pipeline.stages=2 memory.ecc=none cache.block_size=8KiB";
  struct random random = test_random();
  const json_t *clean = loopback_train(&random, 4, "%s", job);
  for (size_t i = 0; i < COUNT_OF(faults); i++) {
    char keys[512];
    text_format(keys, sizeof keys,
                "%s faults.0.%s faults.0.step=2 faults.0.bit=30 faults.0.count=12", job, faults[i]);
    const json_t *silent = loopback_train_to(&random, 4, CODE_CORRUPT, "%s", keys);
    assert_false(same_digest(silent, clean));
    const json_t *caught = loopback_train(&random, 4, "%s detect.spike=on", keys);
    assert_unharmed(caught, clean, keys);
    assert_int_equal(json_count_at(caught, "faults.outcomes.recovered"), 12);
  }
}

/* A NaN in a master weight comes back in every replay, on every rank. */
static void corrupt_weights_are_rolled_back_or_end_the_run(void **state) {
  const char *job = JOB "steps=4 memory.ecc=none detect.nonfinite=on";
  const char *fault = "faults.0.kind=bit faults.0.region=master faults.0.tensor=model.norm.weight "
                      "faults.0.bit=30 faults.0.step=2";
  struct random random = test_random();
  const json_t *clean = loopback_train(&random, 2, "%s", job);
  const json_t *stopped = loopback_train_to(&random, 2, CODE_UNRECOVERABLE, "%s %s", job, fault);
  assert_contains(json_text_at(stopped, "error"), "not finite in every replay");
  assert_string_equal(json_text_at(the_fault(), "class"), "due");
  const json_t *restored = loopback_train(&random, 2, "%s %s checkpoint.every=4steps", job, fault);
  assert_unharmed(restored, clean, fault);
  assert_int_equal(json_count_at(restored, "recovery.rollback.count"), 1);
  assert_string_equal(json_text_at(the_fault(), "outcome"), "recovered");
  assert_string_equal(json_text_at(the_fault(), "detector"), "nonfinite");
}

/* The update makes a weight huge but finite, so the checkpoint after it looks sound. */
static void a_checkpoint_that_brings_an_alarm_back_is_passed_over(void **state) {
  const char *job = JOB "model=" FIXTURES "/gpt2 steps=4 detect.nonfinite=on";
  struct random random = test_random();
  const json_t *clean = loopback_train(&random, 2, "%s", job);
  const json_t *restored = loopback_train(
      &random, 2,
      "%s checkpoint.every=1steps memory.ecc=none faults.0.kind=compute faults.0.site=optimizer "
      "faults.0.step=2 faults.0.bit=30 faults.0.count=20",
      job);
  assert_true(same_digest(restored, clean));
  assert_int_equal(json_count_at(restored, "recovery.rollback.count"), 2);
  assert_int_equal(json_count_at(restored, "faults.classes.sdc"), 0);
}

static void a_spike_from_one_ranks_memory_is_not_genuine(void **state) {
  struct random random = test_random();
  const json_t *result = loopback_train_to(
      &random, 3, CODE_UNRECOVERABLE,
      JOB "memory.ecc=none detect.nonfinite=on faults.0.kind=bit faults.0.permanent=on "
          "faults.0.region=weights faults.0.tensor=model.norm.weight faults.0.bit=30 "
          "faults.0.rank=1 faults.0.step=2");
  assert_int_equal(json_count_at(result, "detect.verdicts.unresolved"), 1);
  assert_contains(json_text_at(result, "error"), "rank 1 ");
  assert_contains(json_text_at(result, "error"), "different values for the same samples");
}

static void two_bad_cores_are_both_named_and_neither_is_recovered(void **state) {
  struct random random = test_random();
  const json_t *result = loopback_train_to(
      &random, 2, CODE_UNRECOVERABLE,
      JOB
      "detect.abft=on faults.0.kind=compute faults.0.rank=0 faults.1.kind=compute faults.1.rank=1 "
      "faults.0.step=2 faults.0.bit=30 faults.0.permanent=on faults.0.site=matmul "
      "faults.1.step=2 faults.1.bit=30 faults.1.permanent=on faults.1.site=matmul");
  assert_int_equal(json_count_at(result, "faults.outcomes.fatal"), 2);
  json_t *events = read_json_lines("out/events.jsonl");
  unsigned named = 0;
  for (size_t i = 0; i < json_array_size(events); i++)
    if (strcmp(json_text_at(json_array_get(events, i), "verdict"), "bad_rank") == 0)
      named |= 1U << json_count_at(json_array_get(events, i), "rank");
  assert_int_equal(named, 3);
}

static void replays_and_repairs_in_one_step_keep_the_digest(void **state) {
  struct random random = test_random();
  for (int round = test_rounds(30); round > 0; round--) {
    struct layout layout = draw_layout(&random);
    char job[512];
    text_format(job, sizeof job, JOB "%s seed=%d", layout.keys, between(&random, 1, 1000));
    const json_t *clean = loopback_train(&random, layout.ranks, "%s", job);
    const json_t *struck = loopback_train(
        &random, layout.ranks,
        "%s " ALL_DETECTORS "faults=[{kind:\tcompute,rate:\t2/"
        "step,bit:\t22},{kind:\tcompute,site:\toptimizer,step:\t2,bit:\t3},"
        "{kind:\tdouble,region:\tactivations,step:\t2},{kind:\tdouble,region:\tgradients,step:\t3}"
        "]",
        job);
    assert_unharmed(struck, clean, job);
    assert_int_equal(json_count_at(struck, "faults.outcomes.not_injected"), 0);
  }
}

static void assert_offset_strikes(struct random *random, enum site site, uint64_t offset,
                                  bool strikes) {
  char line[512];
  text_format(line, sizeof line,
              "{\"id\": \"1\", \"kind\": \"compute\", \"site\": \"%s\", \"rank\": 0, \"step\": 1, "
              "\"progress\": 0, \"t_struck_s\": 0, \"offset\": %" PRIu64
              ", \"bits\": [3], \"word_bytes\": 4}\n",
              site_names[site], offset);
  write_text("one.jsonl", line);
  loopback_train_to(random, 1, strikes ? CODE_CORRUPT : CODE_OK,
                    JOB "steps=1 faults.0.replay=one.jsonl");
}

/* The model has 3 layers of width 24, with 4 heads and 2 key heads of 8, an MLP of 40 and 83
 * tokens. A step has 16 tokens, in sequences of 8. */
static void faults_are_spread_over_all_of_a_sites_work_and_no_further(void **state) {
  const uint64_t matrices = 3 * (2 * 24 * 32 + 2 * 24 * 16 + 3 * 24 * 40) + 24 * 83;
  const uint64_t work[] = {[SITE_MATMUL] = matrices * 16 * 3,
                           [SITE_ATTENTION] = UINT64_C(16) * 8 * 32 * 3 * 7,
                           [SITE_NORM] = UINT64_C(16) * 24 * 7 * 3};
  struct random random = test_random();
  for (enum site site = 0; site < COUNT_OF(work); site++) {
    assert_offset_strikes(&random, site, work[site] - 1, true);
    assert_offset_strikes(&random, site, work[site], false);
    const json_t *result = loopback_train_to(
        &random, 1, CODE_CORRUPT,
        JOB "steps=1 faults.0.kind=compute faults.0.site=%s faults.0.count=1000", site_names[site]);
    json_t *faults = read_json_lines("out/faults.jsonl");
    uint64_t furthest = 0;
    for (size_t i = 0; i < json_array_size(faults); i++)
      furthest = max_u64(furthest, json_count_at(json_array_get(faults, i), "offset"));
    assert_int_equal(json_count_at(result, "faults.outcomes.silent"), 1000);
    assert_true(furthest > work[site] / 100 * 99);
  }
}

static void every_message_fault_finds_its_message_and_the_norm_reads_what_is_planned(void **state) {
  struct random random = test_random();
  for (int round = test_rounds(30); round > 0; round--) {
    struct mesh_job job = draw_mesh_job(&random, true);
    if (job.ranks < 2)
      continue;
    const json_t *result = loopback_train_to(
        &random, job.ranks, CODE_CORRUPT,
        "%s optimizer.clip=1 faults.0.kind=message faults.0.count=300 faults.0.bit=0", job.keys);
    check(json_count_at(result, "faults.outcomes.silent") == 300,
          "%s --ranks %d\nmissed some messages", job.keys, job.ranks);
    char keys[1024];
    text_format(keys, sizeof keys, "%s optimizer.clip=1", job.keys);
    uint64_t planned = MESH_STEPS * json_count_at(plan_job(job.ranks, keys), "bytes.protection");
    check(job.has_experts || json_count_at(result, "bytes.protection") == planned,
          "%s --ranks %d\ndid not read the planned bytes", keys, job.ranks);
  }
}

static void a_replayed_run_has_the_same_wrong_values(void **state) {
  const char *job = JOB "pipeline.stages=2";
  struct random random = test_random();
  const json_t *first = loopback_train_to(
      &random, 4, CODE_CORRUPT,
      "%s faults=[{kind:\tcompute,count:\t5,bit:\t21},{kind:\tmessage,count:\t5,bit:\t21},"
      "{kind:\tcompute,tensor:\tmodel.norm.weight,bit:\t21},{kind:\tcompute,site:\toptimizer,bit:"
      "\t21},"
      "{kind:\tcompute,site:\tattention,permanent:\ton,step:\t3,bit:\t9}]",
      job);
  write_text("first.jsonl", read_text("out/faults.jsonl", NULL));
  const json_t *second = loopback_train_to(&random, 4, CODE_CORRUPT,
                                           "%s memory.ecc=crc faults.0.replay=first.jsonl", job);
  assert_int_equal(json_count_at(second, "faults.outcomes.silent"), 13);
  assert_true(same_digest(first, second));
}

/* The second moment is never negative, so a sign that is stuck at 1 is wrong whenever it is stuck.
 */
static void an_intermittent_cell_is_stuck_in_its_share_of_the_steps(void **state) {
  struct random random = test_random();
  const json_t *result = loopback_train(
      &random, 1,
      JOB "compute=stream steps=400 memory.retire=off faults.0.kind=intermittent "
          "faults.0.duty=0.2 faults.0.region=moment2 faults.0.bit=31 faults.0.step=1");
  assert_near(json_count_at(result, "recovery.correct.count"), 80, 40);
  assert_string_equal(json_text_at(the_fault(), "kind"), "intermittent");
  assert_string_equal(json_text_at(the_fault(), "class"), "ce");
}

RUN_TESTS_AFTER(fault_sweep_setup, TEST(detectors_change_nothing_in_a_sound_run),
                TEST(a_wrong_result_is_silent_under_any_code_and_replayed_under_a_detector),
                TEST(a_bad_core_is_named_whichever_detector_notices),
                TEST(a_true_spike_is_confirmed_and_then_applied),
                TEST(a_replay_fetches_and_sends_everything_again),
                TEST(corrupt_weights_are_rolled_back_or_end_the_run),
                TEST(a_checkpoint_that_brings_an_alarm_back_is_passed_over),
                TEST(a_spike_from_one_ranks_memory_is_not_genuine),
                TEST(two_bad_cores_are_both_named_and_neither_is_recovered),
                TEST(replays_and_repairs_in_one_step_keep_the_digest),
                TEST(faults_are_spread_over_all_of_a_sites_work_and_no_further),
                TEST(every_message_fault_finds_its_message_and_the_norm_reads_what_is_planned),
                TEST(a_replayed_run_has_the_same_wrong_values),
                TEST(an_intermittent_cell_is_stuck_in_its_share_of_the_steps))
