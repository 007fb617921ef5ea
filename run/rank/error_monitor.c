#include "run/rank/error_monitor.h"

#include "base/numbers.h"
#include "base/text.h"
#include "fault/recover/retired_pages.h"

#define TICK_NS (2 * NS_PER_S)

/* Only events that come with each error are rationed. The others are rare, and have places kept. */
static bool may_log(struct monitor *monitor, enum event_kind kind, uint64_t now) {
  if (kind != EVENT_DETECTION && kind != EVENT_REPAIR && kind != EVENT_RETIREMENT)
    return monitor->event_count < MONITOR_MAX_EVENTS - (kind == EVENT_HARDWARE ? 8 : 0);
  uint64_t full_at_ns = max_u64(monitor->full_at_ns, now) + NS_PER_S;
  bool allowed =
      full_at_ns - now <= MONITOR_BURST * NS_PER_S && monitor->event_count < MONITOR_BURST;
  monitor->full_at_ns = allowed ? full_at_ns : monitor->full_at_ns;
  return allowed;
}

static void add_at(struct monitor *monitor, const struct event *event, uint64_t now) {
  if (!may_log(monitor, event->kind, now)) {
    monitor->summary.kind = EVENT_SUPPRESSED;
    monitor->summary.suppressed[event->span.region]++;
    return;
  }
  struct event *kept = &monitor->events[monitor->event_count++];
  const struct tensor *tensor =
      event->span.bytes
          ? extents_find(&monitor->extents[event->span.region], event->span.offset)->tensor
          : NULL;
  *kept = *event;
  kept->t_ns = now - monitor->ledger->origin_ns;
  kept->step = monitor->ledger->step;
  if (tensor)
    text_format(kept->name, sizeof kept->name, "%s", tensor->name);
}

void monitor_add(struct monitor *monitor, struct event event) {
  add_at(monitor, &event, clock_now_ns());
}

static void on_finding(void *context, const struct finding *finding) {
  struct monitor *monitor = context;
  struct event event = {.kind = EVENT_DETECTION,
                        .span = finding->span,
                        .correctable = finding->state == WORD_CORRECTED,
                        .unexpected = !ledger_notice(monitor->ledger, finding),
                        .bus_error = finding->bus_error,
                        .syndrome = finding->syndrome};
  monitor->counters->unexpected += event.unexpected;
  add_at(monitor, &event, finding->found_ns);
  if (event.correctable) {
    event.kind = EVENT_REPAIR;
    event.rung = RUNG_CORRECT;
    event.phases_ns[PHASE_DETECT] = finding->decode_ns;
    add_at(monitor, &event, finding->found_ns + finding->decode_ns);
    rung_record_add(&monitor->rungs[RUNG_CORRECT], event.phases_ns);
  }
}

static void on_retirement(void *context, struct span page, bool done) {
  struct monitor *monitor = context;
  monitor->counters->retired += done;
  if (done)
    retired_add(&monitor->retired, monitor->trial, monitor->memory, page);
  monitor_add(monitor,
              (struct event){.kind = done ? EVENT_RETIREMENT : EVENT_NO_SPARES, .span = page});
}

static void on_orphan(void *context, struct span span) {
  ledger_doom(((struct monitor *)context)->ledger, span);
}

struct memory_listener monitor_listener(struct monitor *monitor) {
  return (struct memory_listener){on_finding, on_retirement, on_orphan, monitor};
}

static void on_edac_rise(void *context, const char *label, struct edac_counts rise) {
  struct monitor *monitor = context;
  struct event event = {.kind = EVENT_HARDWARE, .rise = rise};
  text_format(event.name, sizeof event.name, "%s", label);
  text_format(monitor->record->edac_label, sizeof monitor->record->edac_label, "%s", label);
  monitor->counters->edac.corrected += rise.corrected;
  monitor->counters->edac.uncorrected += rise.uncorrected;
  monitor_add(monitor, event);
}

void monitor_tick(struct monitor *monitor, struct edac *edac, bool last) {
  uint64_t now = clock_now_ns();
  if (!last && now - monitor->ticked_ns < TICK_NS)
    return;
  monitor->ticked_ns = now;
  edac_poll(edac, on_edac_rise, monitor);
  monitor->record->edac_read = edac->count > 0;

  if (monitor->summary.kind == EVENT_SUPPRESSED)
    add_at(monitor, &monitor->summary, now);
  monitor->summary = (struct event){0};
}
