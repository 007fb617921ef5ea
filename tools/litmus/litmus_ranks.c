#include "tools/litmus/litmus_ranks.h"

#include <string.h>

#include "base/numbers.h"
#include "comm/active_message.h"
#include "run/job/cluster.h"

/* In a round every thread gets a turn, and one more for each message that it receives. Then all
 * ranks quiesce, and the clocks move on. */
enum { BATCH_RUNS = 250, JITTER_ROUNDS = 12, MAX_ROUNDS = 100 };
enum { MAX_RANKS = 64 };

/* The flags of a trial, which are ORed over all ranks. */
enum { UNFINISHED = 1, AWAITS_CLOCK = 2, RULED_OUT = 4 };

/* This rank's part in one run of one test. */
struct trial {
  struct trial_batch *batch;
  const struct litmus_test *test;
  struct coherence node;
  struct litmus_thread thread;
  int home_of[LITMUS_LINES];
  uint64_t values[SIDE_MESSAGE + 1][LITMUS_LINES]; /* by side */
};

struct trial_batch {
  struct comm *comm;
  const struct scenario *scenario;
  int group_of[MAX_RANKS];
  struct am_endpoint am;
  struct trial *trials;
  uint64_t *flags; /* by trial */
  uint64_t count;
  bool jitter;
};

static struct line_place locate(void *context, uint64_t line) {
  const struct trial *trial = context;
  return (struct line_place){trial->home_of[line], line, line};
}

static void send_msg(void *context, const struct coherence_msg *msg, enum side data) {
  struct trial *trial = context;
  struct am_endpoint *am = &trial->batch->am;
  struct am_message *message =
      am_create(am, AM_COHERENCE, data == SIDE_NONE ? 0 : sizeof(uint64_t));
  message->subject = (uint64_t)(trial - trial->batch->trials);
  message->coherence = *msg;
  memcpy(message->payload, &trial->values[data][msg->line], message->bytes);
  am_send(am, message, msg->to);
}

static void store_data(void *context, uint64_t line, enum side side) {
  struct trial *trial = context;
  trial->values[side][line] = trial->values[SIDE_MESSAGE][line];
}

static void apply(void *context, uint64_t line, enum side side, struct patch patch) {
  ((struct trial *)context)->values[side][line] = patch.value;
}

static void filled(void *context, uint64_t line) {
  struct trial *trial = context;
  litmus_filled(&trial->thread, trial->values[SIDE_CACHE][line]);
}

static void handle_message(void *context, const struct am_message *message) {
  struct trial_batch *batch = context;
  struct trial *trial = &batch->trials[message->subject];
  memcpy(&trial->values[SIDE_MESSAGE][message->coherence.line], message->payload, message->bytes);
  coherence_deliver(&trial->node, &message->coherence);
  coherence_end_read(&trial->node, message->coherence.line);
  litmus_step(&trial->thread, batch->jitter);
}

static void allocate(struct trial_batch *batch, uint64_t count, struct arena *arena) {
  batch->trials = arena_alloc(arena, count, sizeof *batch->trials);
  batch->flags = arena_alloc(arena, count, sizeof *batch->flags);
  for (uint64_t i = 0; i < count; i++) {
    struct trial measured, *trial = batch->trials ? &batch->trials[i] : &measured;
    struct coherence_options node = {.protocol = batch->scenario->protocol,
                                     .node = batch->comm->rank,
                                     .nodes = batch->comm->ranks,
                                     .caches = batch->comm->ranks,
                                     .group_of = batch->group_of,
                                     .home_lines = LITMUS_LINES,
                                     .cache_lines = LITMUS_LINES,
                                     .lease = batch->scenario->lease,
                                     .port = {.context = trial,
                                              .locate = locate,
                                              .send = send_msg,
                                              .store_data = store_data,
                                              .apply = apply,
                                              .filled = filled}};
    coherence_allocate(&trial->node, &node, arena);
  }
}

/* Every rank draws the same homes, and the same assignment of threads to ranks. */
static void start_trial(struct trial_batch *batch, struct trial *trial, uint64_t number) {
  struct random shared = {random_key(batch->scenario->seed, PURPOSE_TRIALS, number), 0};
  uint64_t ranks = (uint64_t)batch->comm->ranks, rank = (uint64_t)batch->comm->rank;
  trial->batch = batch;
  trial->test = &litmus_tests[number % LITMUS_TESTS];
  for (int line = 0; line < LITMUS_LINES; line++)
    trial->home_of[line] = (int)random_below(&shared, ranks);
  memset(trial->values, 0, sizeof trial->values);
  coherence_reset(&trial->node);
  int role = (int)((rank + random_below(&shared, ranks)) % ranks);
  litmus_start(&trial->thread, trial->test, role, &trial->node, batch->scenario->consistency,
               random_at(~shared.key, rank));
}

static uint64_t flags_of(const struct trial *trial) {
  bool ruled_out = trial->thread.ruled_out;
  for (uint64_t line = 0; line < LITMUS_LINES; line++)
    if (trial->home_of[line] == trial->batch->comm->rank &&
        !litmus_final_fits(trial->test, line, trial->values[SIDE_HOME][line]))
      ruled_out = true;
  return (litmus_is_done(&trial->thread) ? 0 : UNFINISHED) |
         (coherence_awaits_clock(&trial->node) ? AWAITS_CLOCK : 0) | (ruled_out ? RULED_OUT : 0);
}

/* Returns whether every run has finished. */
static bool run_round(struct trial_batch *batch) {
  uint64_t all = 0;
  for (uint64_t i = 0; i < batch->count; i++)
    litmus_step(&batch->trials[i].thread, batch->jitter);
  am_quiesce(&batch->am);
  for (uint64_t i = 0; i < batch->count; i++)
    batch->flags[i] = flags_of(&batch->trials[i]);
  comm_allreduce(batch->comm, batch->flags, batch->count, REDUCE_OR);
  for (uint64_t i = 0; i < batch->count; i++) {
    /* A long lease would take as many rounds to end, so a run that waits for one skips it. */
    uint64_t elapsed = batch->flags[i] & AWAITS_CLOCK ? batch->scenario->lease : 1;
    coherence_set_clock(&batch->trials[i].node, batch->trials[i].node.clock + elapsed);
    all |= batch->flags[i];
  }
  return !(all & UNFINISHED);
}

static bool run_batch(struct trial_batch *batch, uint64_t first_run, uint64_t runs,
                      uint64_t *seen) {
  bool finished = false;
  batch->count = runs * LITMUS_TESTS;
  for (uint64_t i = 0; i < batch->count; i++)
    start_trial(batch, &batch->trials[i], first_run * LITMUS_TESTS + i);
  for (int round = 0; !finished && round < MAX_ROUNDS && comm_ok(batch->comm); round++) {
    batch->jitter = round < JITTER_ROUNDS;
    finished = run_round(batch);
  }
  for (uint64_t i = 0; i < batch->count; i++)
    seen[i % LITMUS_TESTS] += !(batch->flags[i] & RULED_OUT);
  return finished;
}

bool litmus_run(struct comm *comm, const struct scenario *scenario, uint64_t runs,
                uint64_t seen[LITMUS_TESTS], struct error *error) {
  struct trial_batch batch = {.comm = comm, .scenario = scenario};
  struct cluster cluster = {0};
  struct arena arena = {0};
  if (comm->ranks < LITMUS_THREADS || comm->ranks > MAX_RANKS)
    return fail_input(error, "`litmus` needs %d to %d ranks, not %d; by itself it starts its own",
                      LITMUS_THREADS, MAX_RANKS, comm->ranks);
  bool ok = cluster_discover(&cluster, comm, 0, error);
  for (int rank = 0; ok && rank < comm->ranks; rank++)
    batch.group_of[rank] =
        scenario->group > 0 ? (int)(rank / scenario->group) : cluster.host_of[rank];
  cluster_free(&cluster);
  if (!ok)
    return false;

  uint64_t trials = min_u64(runs, BATCH_RUNS) * LITMUS_TESTS;
  allocate(&batch, trials, &arena);
  ok = comm_agree(comm, arena_map(&arena, false, error), error);
  if (ok)
    allocate(&batch, trials, &arena);
  comm->link = scenario->link;
  am_open(&batch.am, comm, TAG_ACTIVE_MESSAGES, sizeof(uint64_t));
  batch.am.handlers[AM_COHERENCE] = (struct am_handler){handle_message, &batch};
  for (uint64_t run = 0; ok && run < runs; run += BATCH_RUNS)
    if (!run_batch(&batch, run, min_u64(runs - run, BATCH_RUNS), seen))
      ok = fail_damaged(error, "a test never finished: the %s protocol is stuck",
                        protocol_names[scenario->protocol]);
  ok = comm_agree(comm, ok, error);
  am_close(&batch.am);
  arena_unmap(&arena);
  return ok;
}
