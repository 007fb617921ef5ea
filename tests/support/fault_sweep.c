#include "tests/support/fault_sweep.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cli/command_line.h"
#include "run/rank/rank.h"

#define FOLDER "out"

/* The model is as small as can be while each rank still owns several blocks, so that an update has
 * several rounds. The second step is swept: the first has no moments to lose, and the third shows
 * what the recovery left behind. */
#define MODEL                                                                                      \
  "{\"model_type\": \"llama\", \"num_hidden_layers\": 2, \"hidden_size\": 8, "                     \
  "\"intermediate_size\": 8, \"num_attention_heads\": 2, \"vocab_size\": 128}"
#define COMMON_KEYS                                                                                \
  "model=model.json steps=3 batch.seq_len=2 batch.microbatches=2 cache.block_size=3KiB "           \
  "compute=stream dram.row_model=off memory.bind=off"
enum { STEPS = 3, SWEPT_STEP = 2, MAX_WORDS = 96, STEP_AND_RECOVERY_CALLS = 100 };

static const char *const verdict_names[] = {"unnoticed", "repaired", "rolled back",
                                            "resumed",   "stopped",  "WRONG"};

/* A rank's calls from `first` to `last`. */
struct call_range {
  uint64_t first, last;
};

struct training {
  struct arguments arguments;
  bool whole_run;
  struct call_range *windows; /* by process, in shared memory */
};

int fault_sweep_setup(void **state) {
  return access("/dev/shm", W_OK) == 0 ? setenv("TMPDIR", "/dev/shm", 1) : 0;
}

uint64_t fault_sweep_stride_for_effort(void) {
  return divide_up(100, (uint64_t)test_rounds(100));
}

bool sweep_job_has(const struct sweep_job *job, const char *words) {
  return strstr(job->keys, words) != NULL;
}

/* Measuring the machine's bandwidth would take longer than the job, and means nothing here. */
int loopback_rank_main(const struct arguments *arguments, const struct transport *transport) {
  struct run_kind untimed = run_kind_training;
  untimed.timed = false;
  return rank_main(arguments, &untimed, transport);
}

static int train(void *context, const struct transport *transport) {
  const struct training *training = context;
  return loopback_rank_main(&training->arguments, transport);
}

int loopback_logged_steps(void) {
  FILE *log = fopen(FOLDER "/steps.jsonl", "re");
  int lines = 0;
  if (!log)
    return 0;
  for (int c = 0; (c = fgetc(log)) != EOF;)
    lines += c == '\n';
  fclose(log);
  return lines;
}

/* Rank 0 logs a step while other ranks may be some calls into the next. So a rank's window opens at
 * its last call before the previous step was logged, and closes at its first call after the swept
 * step was. Steps make the same calls, so that covers every call of a step at least once. */
static void find_windows(void *context, int process, uint64_t call) {
  const struct training *training = context;
  struct call_range *window = &training->windows[process];
  int logged = loopback_logged_steps();
  if (logged < SWEPT_STEP - 1)
    window->first = call;
  if (training->whole_run)
    window->last = call;
  else if (logged < SWEPT_STEP)
    window->last = call + 1;
}

/* A job whose launcher has ended it is started again, as its user would. */
static int resume(void *context, const struct transport *transport) {
  struct training training = *(const struct training *)context;
  training.arguments.flags |= FLAG_RESUME;
  return train(&training, transport);
}

/* Returns the result, which the caller frees, or NULL if the job wrote none. */
static json_t *run_training(const struct loopback_job *job, struct loopback_outcome *outcome) {
  struct error error;
  if (path_exists(FOLDER))
    assert_ok(folder_remove_tree(FOLDER, &error));
  *outcome = loopback_run(job);
  if (outcome->ending == LOOPBACK_KILLED) {
    struct loopback_outcome resumed = loopback_run(&(struct loopback_job){
        .processes = job->processes, .seed = job->seed, .main = resume, .context = job->context});
    outcome->ending = resumed.ending;
    outcome->code = resumed.code;
  }
  return json_load_file(FOLDER "/result.json", 0, NULL);
}

static uint64_t count_repairs(const json_t *result) {
  uint64_t count = 0;
  const char *rung = NULL;
  json_t *record = NULL;
  json_object_foreach(json_at(result, "recovery"), rung, record) {
    count += json_count_at(record, "count");
  }
  return count;
}

static enum sweep_verdict judge(const struct sweep_case *swept, const json_t *result,
                                const char *clean_digest) {
  const struct loopback_outcome *outcome = &swept->outcome;
  bool ended = outcome->ending == LOOPBACK_EXITED || outcome->ending == LOOPBACK_ABORTED;
  if (!ended || !result || json_count_at(result, "exit_code") != (uint64_t)outcome->code)
    return SWEEP_WRONG;
  if (outcome->code == CODE_UNRECOVERABLE)
    return swept->error[0] && json_is_null(json_at(result, "digest")) ? SWEEP_STOPPED : SWEEP_WRONG;

  /* The run did not plan the flip, so if it noticed one it must blame the hardware. */
  uint64_t repairs = count_repairs(result);
  bool noticed_flip = swept->faults[0].kind != LOOPBACK_KILL && repairs > 0;
  if (outcome->code != (noticed_flip ? CODE_SUSPECT : CODE_OK) ||
      strcmp(json_text_at(result, "status"), "completed") != 0 ||
      strcmp(json_text_at(result, "digest"), clean_digest) != 0)
    return SWEEP_WRONG;
  if (json_count_at(result, "launches") > 1)
    return SWEEP_RESUMED;
  if (json_count_at(result, "recovery.rollback.count") > 0)
    return SWEEP_ROLLED_BACK;
  return repairs > 0 ? SWEEP_REPAIRED : SWEEP_UNNOTICED;
}

static bool keep_first_loss(void *context, json_t *event, struct error *error) {
  json_t **loss = context;
  if (!*loss && strcmp(json_text_at(event, "event"), "loss") == 0)
    *loss = json_incref(event);
  return true;
}

static void run_case(struct fault_sweep *sweep, struct sweep_case swept, struct loopback_job job,
                     const char *clean_digest) {
  struct error error;
  job.faults = swept.faults;
  job.fault_count = sweep->second_kill ? 2 : 1;
  job.tamper = sweep->tamper;
  json_t *result = run_training(&job, &swept.outcome);
  json_t *loss = NULL;
  assert_ok(json_log_read(FOLDER "/events.jsonl", 0, keep_first_loss, (void *)&loss, &error));
  swept.finished_steps = loopback_logged_steps() >= STEPS;
  swept.error = json_text_at(result, "error");
  swept.loss = json_text_at(loss, "error");
  swept.verdict = judge(&swept, result, clean_digest);
  bool good =
      swept.verdict != SWEEP_WRONG && swept.outcome.faults_struck > 0 && sweep->allows(&swept);
  sweep->verdicts[good ? swept.verdict : SWEEP_WRONG]++;
  if (!good && !sweep->expects_wrong)
    fprintf(stderr,
            "TRAINMEM_TEST_CASE=%" PRIu64 ": %d ranks, %s: rank %d at call %" PRIu64
            " %s: %s; the job %s with code %d and digest '%s', not '%s'. %s\n%.600s\n",
            job.seed, swept.job->ranks, swept.job->keys, swept.faults[0].process,
            swept.faults[0].call, swept.outcome.flipped, verdict_names[swept.verdict],
            loopback_ending_names[swept.outcome.ending], swept.outcome.code,
            json_text_at(result, "digest"), clean_digest, swept.loss,
            read_text(LOOPBACK_LOG, NULL));
  json_decref(loss);
  json_decref(result);
}

static struct loopback_fault draw_second_kill(struct random *random,
                                              const struct training *training, int processes,
                                              int first_victim) {
  int victim = (first_victim + 1 + (int)random_below(random, (uint64_t)processes - 1)) % processes;
  uint64_t call =
      training->windows[victim].first + 1 + random_below(random, STEP_AND_RECOVERY_CALLS);
  return (struct loopback_fault){LOOPBACK_KILL, victim, call};
}

static void parse_command(struct arguments *arguments, char *command, char **words) {
  struct error error;
  int count = 0;
  for (char *word = strtok(command, " "); word && count < MAX_WORDS - 1; word = strtok(NULL, " "))
    words[count++] = word;
  words[count] = NULL;
  assert_ok(arguments_parse(arguments, count, words, &error));
}

static const json_t *train_once(struct random *random, int ranks, int exit_code,
                                bool (*tamper)(int tag, uint8_t *data, size_t bytes),
                                const char *keys) {
  char command[2048];
  char *words[MAX_WORDS];
  struct training training = {0};
  struct loopback_outcome outcome;
  text_format(command, sizeof command, "trainmem run --out " FOLDER " %s", keys);
  parse_command(&training.arguments, command, words);
  struct loopback_job job = {.processes = ranks,
                             .seed = random_below(random, UINT32_MAX),
                             .folder = FOLDER,
                             .main = train,
                             .tamper = tamper,
                             .context = &training};
  const json_t *result = keep(run_training(&job, &outcome));
  arguments_free(&training.arguments);
  check(outcome.ending == LOOPBACK_EXITED && outcome.code == exit_code,
        "%s --ranks %d\n%s with code %d:\n%s", keys, ranks, loopback_ending_names[outcome.ending],
        outcome.code, read_text(LOOPBACK_LOG, NULL));
  return result;
}

const json_t *loopback_train(struct random *random, int ranks, const char *format, ...) {
  char keys[2000];
  TEXT_FORMAT_VARARGS(keys, format);
  return train_once(random, ranks, CODE_OK, NULL, keys);
}

const json_t *loopback_train_to(struct random *random, int ranks, int exit_code, const char *format,
                                ...) {
  char keys[2000];
  TEXT_FORMAT_VARARGS(keys, format);
  return train_once(random, ranks, exit_code, NULL, keys);
}

const json_t *loopback_train_tampered(struct random *random, int ranks,
                                      bool (*tamper)(int tag, uint8_t *data, size_t bytes),
                                      const char *keys) {
  return train_once(random, ranks, CODE_OK, tamper, keys);
}

void fault_sweep_job(struct fault_sweep *sweep, const struct sweep_job *job) {
  char command[1024];
  char *words[MAX_WORDS];
  size_t windows_bytes = (size_t)(job->ranks + job->spares) * sizeof(struct call_range);
  struct training training = {.whole_run = sweep->whole_run,
                              .windows = loopback_shared_memory(windows_bytes)};
  write_text("model.json", MODEL);
  text_format(command, sizeof command,
              "trainmem run --out " FOLDER " " COMMON_KEYS " recovery.spares=%d %s", job->spares,
              job->keys);
  parse_command(&training.arguments, command, words);

  struct loopback_job run = {.processes = job->ranks + job->spares,
                             .seed = random_below(&sweep->random, UINT32_MAX),
                             .folder = FOLDER,
                             .main = train,
                             .on_call = find_windows,
                             .context = &training};
  struct loopback_outcome outcome;
  const json_t *clean = keep(run_training(&run, &outcome));
  const char *digest = json_text_at(clean, "digest");
  check(outcome.ending == LOOPBACK_EXITED && outcome.code == 0 && digest[0] &&
            loopback_logged_steps() == STEPS,
        "%s: without a fault the job %s with code %d:\n%s", job->keys,
        loopback_ending_names[outcome.ending], outcome.code, read_text(LOOPBACK_LOG, NULL));

  const char *only = getenv("TRAINMEM_TEST_CASE");
  const char *thinning = sweep->expects_wrong ? NULL : getenv("TRAINMEM_TEST_STRIDE");
  uint64_t stride = max_u64(sweep->stride, thinning ? strtoull(thinning, NULL, 10) : 0);
  stride = max_u64(stride, 1);
  run.on_call = NULL;
  for (int rank = 0; rank < job->ranks; rank++) {
    struct call_range window = training.windows[rank];
    assert_true(window.last > window.first);
    for (uint64_t call = window.first + random_below(&sweep->random, stride); call <= window.last;
         call += stride) {
      struct sweep_case swept = {.job = job, .faults = {{sweep->kind, rank, call}}};
      if (sweep->second_kill)
        swept.faults[1] = draw_second_kill(&sweep->random, &training, run.processes, rank);
      run.seed = random_below(&sweep->random, UINT32_MAX);
      if (!only || strtoull(only, NULL, 10) == run.seed)
        run_case(sweep, swept, run, digest);
    }
  }
  arguments_free(&training.arguments);
  munmap(training.windows, windows_bytes);
}

void fault_sweep_all_layouts(struct fault_sweep *sweep, int spares) {
  static const struct sweep_job layouts[] = {
      {.ranks = 3, .keys = "sharding.placement=colocated"},
      {.ranks = 3, .keys = "sharding.placement=replicated"},
      {.ranks = 4, .keys = "sharding.placement=dedicated sharding.servers=2"},
  };
  static const char *const redundancies[] = {"none", "mirror", "parity",
                                             "parity recovery.parity_shares=2"};
  for (size_t layout = 0; layout < COUNT_OF(layouts); layout++) {
    for (size_t redundancy = 0; redundancy < COUNT_OF(redundancies); redundancy++) {
      struct sweep_job job = layouts[layout];
      job.spares = spares;
      text_append(job.keys, sizeof job.keys, " recovery.redundancy=%s", redundancies[redundancy]);
      if (!spares || redundancy > 0) /* a spare with nothing to take over from is refused */
        fault_sweep_job(sweep, &job);
      text_append(job.keys, sizeof job.keys, " checkpoint.every=1h");
      if (redundancy == 0 || fault_sweep_stride_for_effort() == 1)
        fault_sweep_job(sweep, &job);
    }
  }
}

void fault_sweep_conclude(const struct fault_sweep *sweep) {
  uint64_t cases = 0;
  char counts[256] = "";
  for (int verdict = 0; verdict < SWEEP_VERDICT_COUNT; verdict++) {
    cases += sweep->verdicts[verdict];
    text_append(counts, sizeof counts, "%s %" PRIu64 " %s", verdict ? "," : ":",
                sweep->verdicts[verdict], verdict_names[verdict]);
  }
  print_message("%" PRIu64 " cases%s\n", cases, counts);
  assert_int_equal(sweep->verdicts[SWEEP_WRONG], 0);
  assert_true(cases > 0 || getenv("TRAINMEM_TEST_CASE"));
}
