#include "run/step/alarm_records.h"

#include <math.h>

#include "run/step/error_monitor.h"

void alarm_records_begin_step(struct step_ctx *ctx, bool may_replay) {
  ctx->ledger->keeps_last_used = may_replay;
}

static void add_operation_alarm(struct step_ctx *ctx, enum detector detector, bool is_new) {
  const struct operation_findings *findings = &ctx->engine->checks.findings;
  const struct operation_alarm *alarm = &findings->alarms[detector];
  if (!alarm->raised)
    return;
  bool explained = ledger_record_alarm(ctx->ledger, CAUSE_ARITHMETIC, detector_names[detector]);
  if (!is_new)
    return;
  struct event event = {.kind = EVENT_ALARM,
                        .detector = detector,
                        .site = alarm->site,
                        .place.cpu = alarm->cpu,
                        .unexpected = findings->proved_wrong && !explained};
  text_format(event.name, sizeof event.name, "%s", alarm->tensor ? alarm->tensor->name : "");
  ctx->counters.unexpected += event.unexpected;
  monitor_add(ctx->monitor, event);
}

static void add_step_alarm(struct step_ctx *ctx, enum detector detector, bool is_new) {
  struct step_signals signals = ctx->detection.signals;
  bool has_loss = ctx->engine->pipeline.backend->has_loss;
  signals.loss = has_loss ? signals.loss / (double)partition_step_targets(ctx->partition) : NAN;
  ledger_record_alarm(ctx->ledger, CAUSE_THIS_WORK, detector_names[detector]);
  if (is_new && ctx->comm->rank == 0)
    monitor_add(ctx->monitor,
                (struct event){.kind = EVENT_ALARM, .detector = detector, .signals = signals});
}

/* A fault is credited to the first detector that it is recorded against, so those that see the
 * operation itself come first. */
void alarm_records_add_alarms(struct step_ctx *ctx, unsigned alarms, bool is_new) {
  static const enum detector order[] = {DETECTOR_ABFT, DETECTOR_REDUNDANT, DETECTOR_NONFINITE,
                                        DETECTOR_SPIKE};
  struct detection *detection = &ctx->detection;
  for (size_t i = 0; i < COUNT_OF(order); i++) {
    enum detector detector = order[i];
    if (!(alarms & 1U << detector))
      continue;
    if (detector_checks_operations(detector))
      add_operation_alarm(ctx, detector, is_new);
    else
      add_step_alarm(ctx, detector, is_new);
    if (is_new && ctx->comm->rank == 0 && !(detection->alarms & 1U << detector))
      ctx->counters.detect.alarms[detector]++;
  }
  if (is_new) {
    detection->alarms |= alarms;
    detection->alarmed_ns = clock_now_ns();
  }
}

/* Spares replace bad ranks one at a time. Without them this verdict is the last, so it names all.
 */
static bool is_named_as_bad(const struct step_ctx *ctx) {
  return ctx->lost.rank == ctx->comm->rank ||
         (ctx->detection.failed_own_checks && ctx->comm->spares == 0);
}

/* A bad rank that no injected fault explains is a real one. */
static void blame_faults(struct step_ctx *ctx, unsigned alarms) {
  const char *detector = detector_names[__builtin_ctz(alarms ? alarms : ctx->detection.alarms)];
  if (ctx->lost.cause == LOSS_ALARM) {
    ledger_record_alarm(ctx->ledger, CAUSE_ANY_USED, detector);
    ledger_record_failed_replay(ctx->ledger, CAUSE_ANY_USED);
  } else if (is_named_as_bad(ctx)) {
    ctx->counters.unexpected += !ledger_record_alarm(ctx->ledger, CAUSE_ARITHMETIC, detector);
    ledger_record_failed_replay(ctx->ledger, CAUSE_ARITHMETIC);
  }
}

void alarm_records_add_verdict(struct step_ctx *ctx, enum rerun_verdict verdict, int replays,
                               unsigned alarms) {
  int speaker = verdict == VERDICT_BAD_RANK ? ctx->lost.rank : 0;
  if (ctx->lost.reason)
    blame_faults(ctx, alarms);
  if (ctx->comm->rank == speaker || (verdict == VERDICT_BAD_RANK && is_named_as_bad(ctx)))
    monitor_add(ctx->monitor,
                (struct event){.kind = EVENT_VERDICT, .verdict = verdict, .replays = replays});
  if (ctx->comm->rank != speaker)
    return;
  ctx->counters.detect.verdicts[verdict]++;
  ctx->counters.detect.replays += (uint64_t)replays;
  if (verdict != VERDICT_TRANSIENT)
    return;
  struct event repair = {.kind = EVENT_REPAIR, .rung = RUNG_REPLAY};
  repair.phases_ns[PHASE_REPLAY] = clock_now_ns() - ctx->detection.alarmed_ns;
  rung_record_add(&ctx->monitor->rungs[RUNG_REPLAY], repair.phases_ns);
  monitor_add(ctx->monitor, repair);
}

/* The two detectors that need the gradient's norm share it, and each is charged all of its time,
 * which is what either would cost alone. Under clipping, that time is part of the bare step too. */
void alarm_records_add_costs(struct step_ctx *ctx) {
  const struct operation_checks *checks = &ctx->engine->checks;
  const struct detection *detection = &ctx->detection;
  struct detector_counts *counts = &ctx->counters.detect;
  uint64_t bare_ns = clock_now_ns() - detection->began_ns;
  bare_ns -= ctx->engine->clip > 0 ? 0 : detection->norm_ns;
  for (enum detector detector = 0; detector < DETECTOR_COUNT; detector++) {
    bare_ns -= checks->spent_ns[detector];
    if (detector_checks_operations(detector))
      counts->spent_ns[detector] += checks->spent_ns[detector];
    else if (detector_is_on(&checks->options, detector))
      counts->spent_ns[detector] += detection->norm_ns;
  }
  counts->bare_step_ns += bare_ns;
}
