/* Faults that strike at a point in time, whatever is being loaded: random arrivals, and the faults
 * of a trace. */
#include <math.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "fault/inject/injector_internal.h"

enum { CLOCK_EVERY_BYTES = 64 * 1024 }; /* reading the clock at every access would slow the run */

static void open_cursor(struct source_cursor *cursor, const struct fault_source *source,
                        const struct injector_options *options) {
  const struct fault_spec *spec = source->spec;
  struct rate rate = source->rate;
  int64_t count = spec->count;
  uint64_t subject = spec->subject;
  if (options->single) { /* a campaign draws one fault for each trial, by the trial's own seed */
    rate = (struct rate){0};
    count = 1;
    subject = 0;
  }
  if (spec->step >= 0 || fault_source_has_trace(source))
    count = 0;
  *cursor = (struct source_cursor){.source = source,
                                   .key = random_key(options->seed, PURPOSE_FAULTS, subject)};
  struct arrivals *arrivals = &cursor->arrivals;
  arrivals_start(arrivals, rate, count, random_key(options->seed, PURPOSE_ARRIVALS, subject),
                 spec->spread);

  double past = arrivals->by_clock ? clock_seconds(options->already_injected.clock_ns)
                                   : (double)options->already_injected.step;
  while (arrivals->next <= past)
    arrivals_advance(arrivals);
  while (cursor->next_in_trace < source->trace.count &&
         source->trace.faults[cursor->next_in_trace].step <= options->already_injected.step)
    cursor->next_in_trace++;
}

void injector_open_cursors(struct injector *injector) {
  for (size_t i = 0; i < injector->options.source_count; i++)
    open_cursor(&injector->cursors[i], &injector->options.sources[i], &injector->options);
}

static void strike_arrival(struct injector *injector, const struct source_cursor *cursor) {
  struct random random;
  uint64_t id = random_at(cursor->key, cursor->arrivals.serial);
  struct fault fault = fault_source_draw(cursor->source, id, &random);
  if (!injector_owns(injector, &fault))
    return;
  struct placement placement = injector_placement(injector, fault.region);
  if (!fault_is_of_process(fault.kind))
    placement_anywhere(&placement, &fault, &cursor->source->targets, &random);
  ledger_plan(injector->options.ledger, &fault, false);
  injector_strike(injector, &fault);
}

/* Injects the next fault of a trace, or if it is not `due` records it as not injected. A fault from
 * an error log is placed by its logged address alone, so that repeats strike the same cell. */
static void consume_traced(struct injector *injector, struct source_cursor *cursor, bool due) {
  const struct fault_source *source = cursor->source;
  struct fault fault = source->trace.faults[cursor->next_in_trace++];
  struct random random = {random_at(cursor->key, fault.offset), 0};
  bool logged = source->spec->log.text[0];
  if (logged) {
    fault.id = random_at(cursor->key, cursor->next_in_trace);
    fault.rank = targets_draw_rank(&source->targets, &random, &fault.region);
  } else if (fault.region == REGION_WEIGHTS && !fault_is_of_process(fault.kind)) {
    fault.rank = partition_weights_writer(injector->options.partition, fault.rank);
  }
  if (!injector_owns(injector, &fault))
    return;
  struct placement placement = injector_placement(injector, fault.region);
  if (logged) {
    uint64_t offset = targets_draw_value(&source->targets, placement.extents, &random);
    placement_in_value(&placement, &fault, offset, source->spec->bit, &random);
  }
  ledger_plan(injector->options.ledger, &fault, false);
  if (due && (logged || fault_is_of_process(fault.kind) || placement_replay(&placement, &fault))) {
    injector_strike(injector, &fault);
    return;
  }
  fault.bit_count = 0;
  ledger_not_injected(injector->options.ledger, &fault, due);
}

/* Injects a trace's faults up to now. Returns the bytes into this step at which its next fault is
 * due, or UINT64_MAX if that fault is in a later step. */
static uint64_t strike_traced(struct injector *injector, struct source_cursor *cursor,
                              bool step_is_over) {
  const struct fault_trace *trace = &cursor->source->trace;
  while (cursor->next_in_trace < trace->count) {
    const struct fault *next = &trace->faults[cursor->next_in_trace];
    if (next->step > injector->step)
      break;
    double due_bytes = round(next->progress * (double)injector->planned_bytes);
    if (due_bytes > (double)injector->moved_bytes && !step_is_over)
      return (uint64_t)fmin(0x1p62, due_bytes);
    consume_traced(injector, cursor, true);
  }
  return UINT64_MAX;
}

/* A step polls the clock only for faults that are due within this many seconds. If the step lasts
 * longer than that, a fault may wait for the end of the step. */
static double horizon_s(const struct injector *injector) {
  return injector->longest_step_ns ? 4 * clock_seconds(injector->longest_step_ns) : 3600;
}

void injector_strike_due(struct injector *injector, bool step_is_over) {
  double progress = fmin(1, (double)injector->moved_bytes / (double)injector->planned_bytes);
  double step_start = (double)(injector->step - 1);
  uint64_t now_ns = clock_now_ns() - injector->options.ledger->origin_ns;
  double now_s = clock_seconds(now_ns);
  if (step_is_over) {
    progress = 1;
    injector->ended_clock_ns = now_ns;
  }
  injector->check_at_bytes = UINT64_MAX;
  for (size_t i = 0; i < injector->options.source_count; i++) {
    struct source_cursor *cursor = &injector->cursors[i];
    struct arrivals *arrivals = &cursor->arrivals;
    double now = arrivals->by_clock ? now_s : step_start + progress;
    for (; arrivals->next <= now; arrivals_advance(arrivals))
      strike_arrival(injector, cursor);
    uint64_t due_bytes = strike_traced(injector, cursor, step_is_over);
    if (arrivals->by_clock && arrivals->next <= now_s + horizon_s(injector))
      due_bytes = injector->moved_bytes + CLOCK_EVERY_BYTES;
    else if (!arrivals->by_clock && arrivals->next <= step_start + 1)
      due_bytes = (uint64_t)((arrivals->next - step_start) * (double)injector->planned_bytes);
    injector->check_at_bytes = min_u64(injector->check_at_bytes, due_bytes);
  }
}

void injector_skip_to_now(struct injector *injector) {
  for (size_t i = 0; i < injector->options.source_count; i++) {
    struct source_cursor *cursor = &injector->cursors[i];
    double now_s = clock_seconds(clock_now_ns() - injector->options.ledger->origin_ns);
    while (cursor->source->rate.period_ns && cursor->arrivals.next <= now_s)
      arrivals_advance(&cursor->arrivals);
  }
}

void injector_miss_traces(struct injector *injector) {
  for (size_t i = 0; i < injector->options.source_count; i++)
    while (injector->cursors[i].next_in_trace < injector->cursors[i].source->trace.count)
      consume_traced(injector, &injector->cursors[i], false);
}
