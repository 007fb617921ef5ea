/* Jobs on five-axis meshes, whole and as shares with virtual peers, on the loopback transport. */
#include <inttypes.h>

#include "comm/comm.h"
#include "tests/support/jobs.h"
#include "tests/support/meshes.h"

static const char *digest_in(const json_t *result) {
  const char *digest = json_text_at(result, "digest");
  assert_true(digest[0]);
  return digest;
}

static void assert_same_digest(const json_t *result, const json_t *expected, const char *keys,
                               const char *change) {
  check(strcmp(digest_in(result), digest_in(expected)) == 0, "%s\nhas another digest with %s", keys,
        change);
}

static uint64_t sent(const json_t *result, const char *tag) {
  return json_count_at(json_at(result, "cache.message_bytes"), tag);
}

static void assert_as_planned(const json_t *result, const struct mesh_job *job, int ranks,
                              const char *more_keys) {
  static const char *const tags[] = {"weights", "gradients", "sums",  "redundancy",
                                     "tensor",  "context",   "expert"};
  static const char *const figures[] = {"bytes.collective", "bytes.useful", "bytes.protection"};
  char keys[1024];
  text_format(keys, sizeof keys, "%s %s", job->keys, more_keys);
  const json_t *plan = plan_job(ranks, keys);
  const json_t *planned = json_at(plan, "bytes.sent");
  for (size_t i = 0; i < COUNT_OF(tags); i++)
    check(sent(result, tags[i]) == MESH_STEPS * json_count_at(planned, tags[i]),
          "%s --ranks %d\nsent %" PRIu64 " bytes of %s, and planned %" PRIu64 " a step", keys,
          ranks, sent(result, tags[i]), tags[i], json_count_at(planned, tags[i]));
  assert_int_equal(sent(result, "forward") + sent(result, "backward"),
                   MESH_STEPS * json_count_at(planned, "pipeline"));
  for (size_t i = 0; i < COUNT_OF(figures); i++) {
    uint64_t counted = json_count_at(result, figures[i]);
    uint64_t most = MESH_STEPS * json_count_at(plan, figures[i]);
    bool may_skip_experts = job->has_experts && i > 0;
    check(counted == most || (may_skip_experts && counted < most && counted > most / 2),
          "%s --ranks %d\nhas %s %" PRIu64 ", and planned %" PRIu64, keys, ranks, figures[i],
          counted, most);
  }
}

static void runs_move_the_planned_bytes_and_recomputation_keeps_the_digest(void **state) {
  struct random random = test_random();
  for (int round = 0; round < test_rounds(100); round++) {
    struct mesh_job job = draw_mesh_job(&random, true);
    const char *recompute = round % 4 ? "recompute=full" : "recompute=selective";
    const json_t *saving = loopback_train(&random, job.ranks, "%s", job.keys);
    assert_as_planned(saving, &job, job.ranks, "");
    const json_t *recomputing = loopback_train(&random, job.ranks, "%s %s", job.keys, recompute);
    assert_as_planned(recomputing, &job, job.ranks, recompute);
    assert_same_digest(recomputing, saving, job.keys, recompute);
  }
}

static bool is_in_stripes(enum region_id region) {
  return region_is_owned(region) || region == REGION_REDUNDANCY;
}

/* Two uncorrectable faults in each step, in regions drawn at random. At most one of them is in the
 * stripes, since a mirror or a parity cannot repair two that happen to line up. */
static void draw_faults(struct random *random, const struct mesh_job *job, char *keys,
                        size_t size) {
  enum region_id region = REGION_WEIGHTS;
  for (int fault = 0; fault < 2 * MESH_STEPS; fault++) {
    bool stripes_are_struck = fault % 2 == 1 && is_in_stripes(region);
    do
      region =
          between(random, job->has_weights ? REGION_WEIGHTS : REGION_MASTER, REGION_REDUNDANCY);
    while (stripes_are_struck && is_in_stripes(region));
    if (region == REGION_DATA && strstr(keys, "world.ranks")) /* a middle stage has none */
      region = REGION_ACTIVATIONS;
    text_append(keys, size, " faults.%d.kind=double faults.%d.step=%d faults.%d.region=%s", fault,
                fault, 1 + fault / 2, fault, region_names[region]);
  }
}

static void assert_recovers(struct random *random, const struct mesh_job *job, int ranks,
                            const char *more_keys) {
  char keys[1536];
  text_format(keys, sizeof keys, "%s %s", job->keys, more_keys);
  const json_t *clean = loopback_train(random, ranks, "%s", keys);
  text_append(keys, sizeof keys, " recompute=%s", between(random, 0, 1) ? "full" : "none");
  text_append(keys, sizeof keys, " recovery.redundancy=%s",
              between(random, 0, 1) ? "mirror" : "parity");
  draw_faults(random, job, keys, sizeof keys);
  const json_t *struck = loopback_train(random, ranks, "%s", keys);
  assert_same_digest(struck, clean, keys, "its faults");
  check(json_count_at(struck, "faults.outcomes.recovered") == 2 * (uint64_t)MESH_STEPS,
        "%s --ranks %d\nrecovered from only %" PRIu64 " faults", keys, ranks,
        json_count_at(struck, "faults.outcomes.recovered"));

  /* Without redundancy, damaged moments need the checkpoint. */
  const json_t *rolled_back = loopback_train(
      random, ranks,
      "%s %s checkpoint.every=1steps faults.0.kind=double faults.0.step=3 faults.0.region=moment1",
      job->keys, more_keys);
  assert_int_equal(json_count_at(rolled_back, "recovery.rollback.count"), 1);
  assert_same_digest(rolled_back, clean, keys, "a rollback");
}

static struct mesh_job draw_job_of_several_ranks(struct random *random, bool may_be_real) {
  struct mesh_job job = {0};
  while (job.ranks < 2)
    job = draw_mesh_job(random, may_be_real);
  return job;
}

static void faults_are_repaired_on_every_axis(void **state) {
  struct random random = test_random();
  for (int round = 0; round < test_rounds(60); round++) {
    struct mesh_job job = draw_job_of_several_ranks(&random, true);
    assert_recovers(&random, &job, job.ranks, "");
  }
}

struct share {
  int first, ranks;
  char keys[64];
};

static struct share draw_share(struct random *random, const struct mesh_job *job) {
  struct share share = {.ranks = between(random, 1, job->ranks - 1)};
  share.first = between(random, 0, job->ranks - share.ranks);
  text_format(share.keys, sizeof share.keys, "world.ranks=%d world.first=%d", job->ranks,
              share.first);
  return share;
}

static void a_rank_has_the_same_bytes_and_memory_beside_virtual_peers(void **state) {
  static const char *const alike[] = {"world_rank", "stage",  "replica",      "tensor",
                                      "context",    "expert", "useful_bytes", "planned_bytes"};
  struct random random = test_random();
  for (int round = 0; round < test_rounds(60); round++) {
    struct mesh_job job = draw_job_of_several_ranks(&random, false);
    struct share share = draw_share(&random, &job);
    const json_t *whole = loopback_train(&random, job.ranks, "%s", job.keys);
    const json_t *part = loopback_train(&random, share.ranks, "%s %s", job.keys, share.keys);
    assert_as_planned(part, &job, share.ranks, share.keys);
    assert_int_equal(json_count_at(part, "world.real"), share.ranks);
    assert_int_equal(json_count_at(part, "memory.peak_tensor_bytes"),
                     json_count_at(whole, "memory.peak_tensor_bytes"));
    for (int rank = 0; rank < share.ranks; rank++) {
      const json_t *real =
          json_array_get(json_at(whole, "ranks"), (size_t)share.first + (size_t)rank);
      const json_t *beside_virtual = json_array_get(json_at(part, "ranks"), (size_t)rank);
      for (size_t i = 0; i < COUNT_OF(alike); i++)
        check(json_equal(json_at(real, alike[i]), json_at(beside_virtual, alike[i])),
              "%s %s --ranks %d\nrank %d has another %s", job.keys, share.keys, share.ranks, rank,
              alike[i]);
    }
  }
}

static void a_share_recovers_with_the_help_of_virtual_peers(void **state) {
  struct random random = test_random();
  for (int round = 0; round < test_rounds(60); round++) {
    struct mesh_job job = draw_job_of_several_ranks(&random, false);
    struct share share = draw_share(&random, &job);
    assert_recovers(&random, &job, share.ranks, share.keys);
  }
}

/* Mixtral's layer, with sizes at which nothing is padded. */
#define LAYERS UINT64_C(2)
#define HIDDEN UINT64_C(128)
#define TOKENS UINT64_C(256)
#define MICROBATCHES UINT64_C(2)
#define KEY_VALUE_COLUMNS UINT64_C(128)
#define EVEN_JOB                                                                                   \
  "model=even.json steps=1 compute=stream batch.seq_len=256 batch.microbatches=2 "                 \
  "dram.row_model=off memory.bind=off "

static void write_even_model(const char *type) {
  char config[320];
  text_format(config, sizeof config,
              "{\"model_type\": \"%s\", \"num_hidden_layers\": 2, \"hidden_size\": 128, "
              "\"num_attention_heads\": 8, "
              "\"num_key_value_heads\": 4, \"intermediate_size\": 128, \"vocab_size\": 512, "
              "\"num_local_experts\": 4}",
              type);
  write_text("even.json", config);
}

/* Of a buffer of S bytes, n ranks together send (n - 1) S in an all-gather, a reduce-scatter or an
 * all-to-all, and twice that in an all-reduce. */
static void collectives_send_their_closed_forms(void **state) {
  static const char *const frameworks[] = {"native", "pytorch", "megatron"};
  struct random random = test_random();
  const uint64_t stream = TOKENS * HIDDEN * 2; /* the residual stream in bf16 */
  const uint64_t loss = 3 * 2 * TOKENS * sizeof(float);
  for (size_t i = 0; i < COUNT_OF(frameworks); i++) {
    char job[256];
    text_format(job, sizeof job, EVEN_JOB "precision=bf16 sharding.zero=1 framework=%s",
                frameworks[i]);
    write_even_model("llama");

    /* A layer has two all-reduces each way. The embedding has one forward, and the head one back.
     */
    const json_t *result = loopback_train(&random, 4, "%s parallel.tensor=4", job);
    assert_int_equal(sent(result, "tensor"),
                     3 * MICROBATCHES * ((4 * LAYERS + 2) * 2 * stream + loss));

    /* Each all-reduce becomes two halves, and each block and the head gather their input again. The
     * gradients of the norms are all-reduced once a step, as fp32 unless the framework is native.
     */
    uint64_t norms = 2 * (2 * LAYERS + 1) * HIDDEN * (i == 0 ? 2 : 4);
    result = loopback_train(&random, 4, "%s parallel.tensor=4 parallel.sequence=on", job);
    assert_int_equal(sent(result, "tensor"),
                     3 * (MICROBATCHES * ((10 * LAYERS + 5) * stream + loss) + norms));

    /* Keys and values are gathered in each pass, and their gradients are reduce-scattered. */
    result = loopback_train(&random, 4, "%s parallel.context=4", job);
    assert_int_equal(sent(result, "context"),
                     3 * MICROBATCHES * LAYERS * 3 * TOKENS * KEY_VALUE_COLUMNS * 2);

    /* Each token goes to two experts and comes back, in each pass. */
    write_even_model("mixtral");
    result = loopback_train(&random, 4, "%s parallel.expert=4", job);
    assert_int_equal(sent(result, "expert"), 3 * MICROBATCHES * LAYERS * 4 * 2 * stream);
  }
}

static void zero_sends_its_closed_forms(void **state) {
  struct random random = test_random();
  write_even_model("llama");
  const json_t *result = loopback_train(&random, 4, EVEN_JOB "sharding.zero=1");
  uint64_t all = json_count_at(result, "model.parameters") * sizeof(float);
  uint64_t ends = (2 * 512 + 1) * HIDDEN * sizeof(float); /* the embedding, last norm and head */
  assert_int_equal(sent(result, "weights"), 3 * all);
  assert_int_equal(sent(result, "gradients"), 3 * all);

  result = loopback_train(&random, 4, EVEN_JOB "sharding.zero=2");
  assert_int_equal(sent(result, "weights"), 3 * all);
  assert_int_equal(sent(result, "gradients"), 3 * MICROBATCHES * all);

  result = loopback_train(&random, 4, EVEN_JOB "sharding.zero=3");
  assert_int_equal(sent(result, "weights"), 3 * MICROBATCHES * (2 * all - ends));
  assert_int_equal(sent(result, "gradients"), 3 * MICROBATCHES * all);
  assert_int_equal(sent(result, "sums"), 0);

  /* Three groups of two, whose sums are then all-reduced. FSDP2 reduces in fp32. */
  result = loopback_train(&random, 6, EVEN_JOB "framework=pytorch precision=bf16 sharding.group=2");
  assert_int_equal(sent(result, "weights"), 3 * MICROBATCHES * (2 * all - ends) / 2);
  assert_int_equal(sent(result, "gradients"), 3 * MICROBATCHES * all);
  assert_int_equal(sent(result, "sums"), 2 * 2 * all);
}

static int tampered_tag;

static bool flip_a_bit(int tag, uint8_t *data, size_t bytes) {
  if (tag == tampered_tag && bytes > sizeof(struct message))
    data[sizeof(struct message) + 2] ^= 0x10;
  return true;
}

/* If nothing depended on a collective, it would be a show of one. */
static void what_each_axis_sends_reaches_the_digest(void **state) {
  static const char *const frameworks[] = {"native", "pytorch", "megatron"};
  static const int tags[] = {TAG_TENSOR, TAG_CONTEXT, TAG_EXPERT, TAG_WEIGHTS, TAG_GRADIENTS};
  struct random random = test_random();
  write_even_model("mixtral");
  for (size_t i = 0; i < COUNT_OF(frameworks); i++) {
    char job[320];
    text_format(job, sizeof job,
                EVEN_JOB "batch.seq_len=8 parallel.tensor=2 parallel.context=2 parallel.expert=2 "
                         "sharding.zero=3 framework=%s",
                frameworks[i]);
    const json_t *clean = loopback_train(&random, 4, "%s", job);
    for (size_t tag = 0; tag < COUNT_OF(tags); tag++) {
      tampered_tag = tags[tag];
      assert_string_not_equal(digest_in(loopback_train_tampered(&random, 4, flip_a_bit, job)),
                              digest_in(clean));
    }
  }
}

RUN_TESTS_AFTER(fault_sweep_setup,
                TEST(runs_move_the_planned_bytes_and_recomputation_keeps_the_digest),
                TEST(faults_are_repaired_on_every_axis),
                TEST(a_rank_has_the_same_bytes_and_memory_beside_virtual_peers),
                TEST(a_share_recovers_with_the_help_of_virtual_peers),
                TEST(collectives_send_their_closed_forms), TEST(zero_sends_its_closed_forms),
                TEST(what_each_axis_sends_reaches_the_digest))
