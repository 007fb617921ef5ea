#include "cli/monitor.h"

void rung_record_add(struct rung_record *record, const uint64_t *phases_ns) {
  uint64_t total_ns = 0;
  for (int phase = 0; phase < PHASE_COUNT; phase++) {
    record->phases_ns[phase] += phases_ns[phase];
    total_ns += phases_ns[phase];
  }
  histogram_add(&record->total_ns, total_ns);
}

void monitor_add(struct monitor *monitor, struct event event) {
  if (monitor->event_count == MONITOR_MAX_EVENTS) {
    monitor->events[MONITOR_MAX_EVENTS - 1].suppressed++;
    return;
  }
  if (monitor->event_count == MONITOR_MAX_EVENTS - 1)
    event = (struct event){.kind = EVENT_SUPPRESSED, .suppressed = 1};
  event.t_ns = clock_now_ns() - monitor->ledger->origin_ns;
  event.step = monitor->comm->step;
  monitor->events[monitor->event_count++] = event;
}

void monitor_forget(struct monitor *monitor) {
  monitor->recent_count = 0;
}

/* A damaged word may be loaded several times before it is repaired. It is one error. */
static bool is_repeat(struct monitor *monitor, struct span word) {
  for (size_t i = 0; i < monitor->recent_count; i++)
    if (monitor->recent[i].region == word.region && monitor->recent[i].offset == word.offset)
      return true;
  if (monitor->recent_count < MONITOR_MAX_RECENT)
    monitor->recent[monitor->recent_count++] = word;
  return false;
}

void monitor_finding(void *context, const struct finding *finding) {
  struct monitor *monitor = context;
  struct event event = {.kind = EVENT_DETECTION,
                        .span = {finding->region, finding->offset, monitor->word_bytes},
                        .correctable = finding->state == WORD_CORRECTED,
                        .unexpected = !ledger_notice(monitor->ledger, finding),
                        .syndrome = finding->syndrome};
  if (!event.correctable && is_repeat(monitor, event.span))
    return;
  monitor->unexpected += event.unexpected;
  monitor_add(monitor, event);
  if (event.correctable) {
    struct event repair = {.kind = EVENT_REPAIR,
                           .span = event.span,
                           .rung = RUNG_CORRECT,
                           .phases_ns[PHASE_DETECT] = finding->decode_ns};
    monitor_add(monitor, repair);
    rung_record_add(&monitor->corrections, repair.phases_ns);
  }
}
