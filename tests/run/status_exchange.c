/* What ranks tell each other between steps, in whole jobs on the loopback transport. */
#include <sys/mman.h>

#include "cli/command_line.h"
#include "run/rank/rank.h"
#include "tests/support/fault_sweep.h"

enum { STEPS = 4, MAX_WORDS = 32 };

#define MODEL                                                                                      \
  "{\"model_type\": \"llama\", \"num_hidden_layers\": 2, \"hidden_size\": 8, "                     \
  "\"intermediate_size\": 8, \"num_attention_heads\": 2, \"vocab_size\": 128}"
#define KEYS "model=model.json batch.seq_len=2 compute=stream dram.row_model=off memory.bind=off"

struct control {
  uint64_t calls, sent_bytes, received_bytes;
};

enum { KILLED_RANKS = 2 };

/* What a job's hooks report back. */
struct observations {
  struct control by_logged_steps[STEPS + 1];
  uint64_t
      last_call[KILLED_RANKS]; /* that each rank made before the last step but one was logged */
};

struct metered_job {
  struct arguments arguments;
  struct observations *seen; /* in shared memory */
};

/* Every rank joins the same collectives, and none gets more from one than rank 0 does. */
static void meter(void *context, int process, uint64_t sent_bytes, uint64_t received_bytes) {
  const struct metered_job *job = context;
  if (process > 0)
    return;
  struct control *control = &job->seen->by_logged_steps[loopback_logged_steps()];
  control->calls++;
  control->sent_bytes += sent_bytes;
  control->received_bytes += received_bytes;
}

static int train(void *context, const struct transport *transport) {
  const struct metered_job *job = context;
  return loopback_rank_main(&job->arguments, transport);
}

/* Runs a job into a new folder "out". It must exit with 0. */
static void run(struct loopback_job job, const char *keys) {
  struct metered_job *metered = job.context;
  char command[512];
  char *words[MAX_WORDS] = {0};
  int count = 0;
  struct error error;
  write_text("model.json", MODEL);
  if (path_exists("out"))
    assert_ok(folder_remove_tree("out", &error));
  text_format(command, sizeof command, "trainmem run --out out steps=%d " KEYS " %s", STEPS, keys);
  for (char *word = strtok(command, " "); word; word = strtok(NULL, " "))
    words[count++] = word;
  assert_ok(arguments_parse(&metered->arguments, count, words, &error));
  job.main = train;
  struct loopback_outcome outcome = loopback_run(&job);
  arguments_free(&metered->arguments);
  check(outcome.ending == LOOPBACK_EXITED && outcome.code == 0, "%s on %d processes:\n%s", keys,
        job.processes, read_text(LOOPBACK_LOG, NULL));
  assert_int_equal(outcome.faults_struck, job.fault_count);
}

/* Returns the collectives of the cheapest step, since another may have had a publication due. */
static struct control ordinary_step(struct random *random, int ranks, const char *keys) {
  struct metered_job job = {.seen = loopback_shared_memory(sizeof *job.seen)};
  run((struct loopback_job){.processes = ranks,
                            .seed = random_below(random, UINT32_MAX),
                            .on_collective = meter,
                            .context = &job},
      keys);
  struct control cheapest = job.seen->by_logged_steps[1];
  for (int logged = 2; logged < STEPS; logged++)
    if (job.seen->by_logged_steps[logged].calls < cheapest.calls)
      cheapest = job.seen->by_logged_steps[logged];
  munmap(job.seen, sizeof *job.seen);
  return cheapest;
}

static void an_ordinary_step_costs_the_same_on_any_number_of_ranks(void **state) {
  static const char *const layouts[] = {"sharding.placement=colocated", "pipeline.stages=2",
                                        "sharding.placement=dedicated sharding.servers=1"};
  enum { VOTES = 3, STATUS_REDUCTIONS = 2, BARRIERS = 1 };
  struct random random = test_random();
  for (size_t i = 0; i < COUNT_OF(layouts); i++) {
    struct control few = ordinary_step(&random, 2, layouts[i]);
    struct control many = ordinary_step(&random, 10, layouts[i]);
    assert_int_equal(few.calls, VOTES + STATUS_REDUCTIONS + BARRIERS);
    assert_int_equal(many.calls, few.calls);
    assert_int_equal(many.sent_bytes, few.sent_bytes);
    assert_int_equal(many.received_bytes, few.received_bytes);
  }
}

static bool insist_on_a_logged_step(int tag, uint8_t *data, size_t bytes) {
  uint64_t step = 0;
  if (tag == TAG_WEIGHTS) {
    memcpy(&step, data + offsetof(struct message, step), sizeof step);
    INVARIANT(step == (uint64_t)loopback_logged_steps() + 1);
  }
  return true;
}

/* A step begins with the owners' sending their weights. */
static void no_rank_begins_a_step_before_the_last_is_logged(void **state) {
  struct random random = test_random();
  write_text("model.json", MODEL);
  loopback_train_tampered(&random, 3, insist_on_a_logged_step,
                          KEYS " steps=20 cache.block_size=3KiB");
}

static void note_call(void *context, int process, uint64_t call) {
  const struct metered_job *job = context;
  if (process < KILLED_RANKS && loopback_logged_steps() < STEPS - 1)
    job->seen->last_call[process] = call;
}

static uint64_t count_strikes(void) {
  const json_t *faults = read_json_lines("out/faults.jsonl");
  uint64_t strikes = 0;
  for (size_t i = 0; i < json_array_size(faults); i++)
    strikes += json_is_number(json_at(json_array_get(faults, i), "t_struck_s"));
  return strikes;
}

/* A rank 0 that alone finishes an exchange logs a step that is done again after its death. */
static void assert_every_step_is_logged(int victim) {
  const json_t *lines = read_json_lines("out/steps.jsonl");
  uint64_t last = 0;
  for (size_t i = 0; i < json_array_size(lines); i++) {
    uint64_t step = json_count_at(json_array_get(lines, i), "step");
    assert_true(step == last + 1 || (victim == 0 && step == last));
    last = step;
  }
  assert_int_equal(last, STEPS);
}

/* The death comes in or just after an exchange, so some survivors may have finished it and others
 * not. The history has not been saved since the start, so its journal marks are old. */
static void a_death_in_the_exchange_counts_no_byte_or_fault_twice(void **state) {
  static const char keys[] = "recovery.spares=1 recovery.redundancy=mirror faults.0.kind=slow "
                             "faults.0.delay=1us faults.0.rate=4/step";
  enum { CALLS_TRIED = 4 };
  struct random random = test_random();
  struct metered_job metered = {.seen = loopback_shared_memory(sizeof *metered.seen)};
  struct loopback_job job = {.processes = 4,
                             .seed = random_below(&random, UINT32_MAX),
                             .on_call = note_call,
                             .context = &metered};
  run(job, keys);
  uint64_t useful_bytes = json_count_at(read_json("out/result.json"), "bytes.useful");
  uint64_t strikes = count_strikes();
  assert_true(strikes > STEPS);
  job.on_call = NULL;
  job.fault_count = 1;
  for (int i = 0; i < KILLED_RANKS * CALLS_TRIED; i++) {
    int victim = i / CALLS_TRIED;
    uint64_t call = metered.seen->last_call[victim] + 1 - (uint64_t)(i % CALLS_TRIED);
    struct loopback_fault kill = {LOOPBACK_KILL, victim, call};
    job.faults = &kill;
    job.seed = random_below(&random, UINT32_MAX);
    run(job, keys);
    const json_t *result = read_json("out/result.json");
    assert_int_equal(json_count_at(result, "bytes.useful"), useful_bytes);
    for (int rank = 0; rank < job.processes - 1; rank++)
      if (rank != victim)
        assert_int_equal(json_count_at(json_array_get(json_at(result, "ranks"), rank), "steps"),
                         STEPS);
    assert_int_equal(count_strikes(), strikes);
    assert_every_step_is_logged(victim);
  }
  munmap(metered.seen, sizeof *metered.seen);
}

RUN_TESTS_AFTER(fault_sweep_setup, TEST(an_ordinary_step_costs_the_same_on_any_number_of_ranks),
                TEST(no_rank_begins_a_step_before_the_last_is_logged),
                TEST(a_death_in_the_exchange_counts_no_byte_or_fault_twice))
