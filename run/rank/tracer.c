#include "run/rank/tracer.h"

#include "base/numbers.h"
#include "base/text.h"
#include "run/rank/rank.h"

enum { SAMPLED_STEPS = 3, ALIGNING_ROUNDS = 8 };
#define SAMPLE_BYTES (4 * MIB)

static bool is_sampled(const struct rank *rank) {
  struct place place = rank->record.place;
  return rank->world.rank == rank->comm->rank && place.role != ROLE_SERVER && place.replica == 0;
}

static void open_log(struct rank *rank) {
  const struct scenario *scenario = &rank->scenario;
  struct place place = rank->record.place;
  struct error error;
  char label[160];
  text_format(label, sizeof label, "rank %d on %s: ", rank->world.rank, rank->record.host.name);
  if (place.role == ROLE_SERVER)
    text_append(label, sizeof label, "server");
  else
    text_append(label, sizeof label, "stage %d, replica %d", place.stage, place.replica);
  if (!trace_open(&rank->tracer.log, rank->folder.text, rank->world.rank, label,
                  scenario->trace ? trace_share(scenario->trace_bytes, rank->world.ranks)
                                  : SAMPLE_BYTES,
                  &error))
    rank_keep_failure(rank, &error);
}

/* No rank leaves a reduction before all have entered it. So each one bounds, from both sides, how
 * far this rank's clock is ahead of rank 0's. One that may be the same clock is taken to be. */
void tracer_align(struct rank *rank) {
  enum { ENTERED, LEFT_BEFORE, ORIGIN, VALUES };
  struct tracer *tracer = &rank->tracer;
  uint64_t values[VALUES] = {0};
  uint64_t entered_ns = 0;
  uint64_t left_ns = 0;
  int64_t least = INT64_MIN;
  int64_t most = INT64_MAX;
  if (!rank->scenario.trace && rank->run.history.state.steps >= SAMPLED_STEPS)
    return;
  for (int round = 0; round < ALIGNING_ROUNDS; round++) {
    uint64_t before_ns = entered_ns;
    bool leads = rank->world.rank == 0;
    entered_ns = clock_now_ns();
    values[ENTERED] = leads ? entered_ns : 0;
    values[LEFT_BEFORE] = leads ? left_ns : 0;
    values[ORIGIN] = leads ? rank->ledger.origin_ns : 0;
    if (!comm_allreduce(&rank->world, values, VALUES, REDUCE_MAX))
      return;
    left_ns = clock_now_ns();
    if ((int64_t)(left_ns - values[ENTERED]) < most)
      most = (int64_t)(left_ns - values[ENTERED]);
    if (round > 0 && (int64_t)(before_ns - values[LEFT_BEFORE]) > least)
      least = (int64_t)(before_ns - values[LEFT_BEFORE]);
  }
  int64_t ahead = least <= 0 && most >= 0 ? 0 : least + (most - least) / 2;
  tracer->origin_ns = values[ORIGIN] + (uint64_t)ahead;
  if (!tracer->log.log.opened && (rank->scenario.trace || is_sampled(rank)))
    open_log(rank);
  if (rank->scenario.trace && rank->run.history.state.steps + 1 >= rank->scenario.trace_step)
    trace_add_clock(&tracer->log, (int64_t)(left_ns - tracer->origin_ns),
                    (uint64_t)(most - ahead > ahead - least ? most - ahead : ahead - least));
}

void tracer_begin_step(struct rank *rank, uint64_t step) {
  struct tracer *tracer = &rank->tracer;
  tracer->step = step;
  tracer->step_began_ns = clock_now_ns();
  tracer->recording =
      tracer->log.log.opened && !tracer->log.full &&
      (rank->scenario.trace ? step >= rank->scenario.trace_step : step <= SAMPLED_STEPS);
}

static void add(struct tracer *tracer, struct trace_span span, uint64_t start_ns, uint64_t end_ns) {
  span.start_ns = (int64_t)(start_ns - tracer->origin_ns);
  span.end_ns = (int64_t)(end_ns - tracer->origin_ns);
  span.step = tracer->step;
  if (tracer->recording)
    trace_add(&tracer->log, &span);
}

void tracer_end_step(struct rank *rank) {
  struct tracer *tracer = &rank->tracer;
  add(tracer, (struct trace_span){.name = "step", .category = "step"}, tracer->step_began_ns,
      clock_now_ns());
  tracer_flush(rank);
}

void tracer_span(struct rank *rank, const char *name, uint64_t start_ns) {
  if (rank->scenario.trace)
    add(&rank->tracer, (struct trace_span){.name = name, .category = "task"}, start_ns,
        clock_now_ns());
}

void tracer_operation(struct rank *rank, uint64_t busy_ns) {
  static const char *const names[] = {[OP_FORWARD] = "forward",
                                      [OP_INPUT_GRADIENT] = "input gradient",
                                      [OP_WEIGHT_GRADIENT] = "weight gradient",
                                      [OP_BACKWARD] = "backward"};
  const struct pipeline *pipeline = &rank->engine.pipeline;
  struct operation operation = pipeline->compute.operation;
  uint64_t end_ns = pipeline->began_ns + pipeline->span_ns;
  add(&rank->tracer,
      (struct trace_span){names[operation.kind], "operation", .of_microbatch = true,
                          .microbatch = operation.microbatch, .chunk = operation.chunk},
      end_ns - busy_ns, end_ns);
}

void tracer_flush(struct rank *rank) {
  struct trace_log *log = &rank->tracer.log;
  trace_flush(log);
  if (log->log.error.code != CODE_OK)
    rank_keep_failure(rank, &log->log.error);
}
