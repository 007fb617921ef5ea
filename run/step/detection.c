#include "run/step/detection.h"

#include <stdlib.h>

#include "base/heap.h"
#include "base/random.h"
#include "fault/detect/nonfinite.h"
#include "run/step/alarm_records.h"
#include "workload/optimizer/gradient_norm.h"

/* Each retry of an update gets further, but a rank that keeps failing elsewhere must not hold the
 * step up for as long as it has pieces. */
enum { MAX_REJECTIONS = 16 };

static const struct detect_options *options_of(const struct step_ctx *ctx) {
  return &ctx->engine->checks.options;
}

static bool is_tracing(const struct rerun *rerun) {
  return rerun->stage == RERUN_ELSEWHERE || rerun->stage == RERUN_BACK_IN_PLACE;
}

static void set_checking(struct step_ctx *ctx, struct operation_log *log) {
  struct engine *engine = ctx->engine;
  const struct detect_options *options = options_of(ctx);
  bool checks = ctx->detection.active && (options->abft || options->redundant > 0 || log);
  engine->checks.log = log;
  engine->checks.findings = (struct operation_findings){0};
  engine->arithmetic.checker = checks ? &operation_checker : NULL;
  engine->arithmetic.checker_context = &engine->checks;
}

void detection_begin_step(struct step_ctx *ctx) {
  ctx->detection =
      (struct detection){.active = ctx->engine->clip > 0 || detector_any_on(options_of(ctx)),
                         .began_ns = clock_now_ns()};
  memset(ctx->engine->checks.spent_ns, 0, sizeof ctx->engine->checks.spent_ns);
  alarm_records_begin_step(ctx, detection_may_replay(ctx));
}

void detection_end_step(struct step_ctx *ctx, bool finished) {
  struct detection *detection = &ctx->detection;
  if (finished && options_of(ctx)->spike)
    spike_record(&ctx->engine->spikes, ctx->engine->step, detection->signals);
  if (finished && detection->active && ctx->comm->stamp.attempt == 0)
    alarm_records_add_costs(ctx);
  operation_log_clear(&detection->elsewhere);
  operation_log_clear(&detection->in_place);
  detection->active = false;
  set_checking(ctx, NULL);
}

bool detection_may_replay(const struct step_ctx *ctx) {
  const struct detect_options *options = options_of(ctx);
  return ctx->detection.active && detector_any_on(options) && options->action == DETECT_REPLAY;
}

/* The passes */

void detection_begin_passes(struct step_ctx *ctx) {
  struct detection *detection = &ctx->detection;
  struct operation_log *log = NULL;
  if (is_tracing(&detection->rerun)) {
    log = detection->rerun.stage == RERUN_ELSEWHERE ? &detection->elsewhere : &detection->in_place;
    operation_log_clear(log);
  }
  set_checking(ctx, log);
}

void detection_end_passes(struct step_ctx *ctx) {
  struct engine *engine = ctx->engine;
  if (!ctx->detection.active || !ctx->partition->has_gradient_norm ||
      engine->pipeline.compute.halted)
    return;
  stopwatch_switch(&engine->watch, ACTIVITY_MEMORY);
  uint64_t start_ns = clock_now_ns();
  ctx->detection.squares = gradient_norm_term(&engine->optimizer, &ctx->state);
  ctx->detection.norm_ns += clock_now_ns() - start_ns;
}

/* What the ranks add up after the passes. Every member is made of uint64_t. */
struct pass_sums {
  struct exact_sum loss, squares;
  uint64_t alarms[DETECTOR_COUNT];
  uint64_t alarm_hashes;
};

/* Collective. */
static struct pass_sums sum_over_ranks(struct step_ctx *ctx) {
  const struct operation_alarm *alarms = ctx->engine->checks.findings.alarms;
  struct pass_sums sums = {.squares = ctx->detection.squares};
  exact_sum_add(&sums.loss, ctx->engine->pipeline.compute.loss_sum);
  for (enum detector detector = 0; detector < DETECTOR_COUNT; detector++) {
    sums.alarms[detector] = alarms[detector].raised;
    if (alarms[detector].raised)
      sums.alarm_hashes += random_at(alarms[detector].output_hash, (uint64_t)ctx->comm->rank);
  }
  comm_allreduce(ctx->comm, (uint64_t *)&sums, sizeof sums / sizeof(uint64_t), REDUCE_SUM);
  return sums;
}

/* Collective. A spare has less history than the other ranks, so they vote on a spike. */
static unsigned agree_on_alarms(struct step_ctx *ctx, struct pass_sums *sums) {
  const struct detect_options *options = options_of(ctx);
  struct step_signals signals = ctx->detection.signals;
  sums->alarms[DETECTOR_NONFINITE] = options->nonfinite && nonfinite_found(signals);
  if (options->spike) {
    sums->alarms[DETECTOR_SPIKE] =
        spike_found(&ctx->engine->spikes, ctx->engine->step, signals, options->spike_factor);
    comm_allreduce(ctx->comm, &sums->alarms[DETECTOR_SPIKE], 1, REDUCE_MAX);
  }
  unsigned alarms = 0;
  for (enum detector detector = 0; detector < DETECTOR_COUNT; detector++)
    alarms |= (unsigned)(sums->alarms[detector] > 0) << detector;
  return alarms;
}

/* Collective. This rank has run the next replica's samples, so it needs that replica's log of them.
 */
static struct blame find_blame(struct step_ctx *ctx) {
  struct detection *detection = &ctx->detection;
  const struct mesh *mesh = &ctx->partition->shards.mesh;
  int me = ctx->comm->rank;
  int next = rerun_replica_after(mesh, me, 1);
  if (next != me)
    operation_log_exchange(&detection->in_place, ctx->comm, rerun_replica_after(mesh, me, -1),
                           next);
  detection->failed_own_checks =
      detection->failed_elsewhere && ctx->engine->checks.findings.proved_wrong;
  struct rank_evidence mine = {
      .failed_own_checks = detection->failed_own_checks,
      .conflicts = operation_logs_conflict(&detection->elsewhere, &detection->in_place),
      .differs = operation_logs_differ(&detection->elsewhere, &detection->in_place)};
  struct rank_evidence *all = heap_calloc((size_t)ctx->comm->ranks, sizeof *all);
  comm_allgather(ctx->comm, &mine, all, sizeof mine);
  struct blame blame = rerun_blame(mesh, all);
  free(all);
  return blame;
}

static enum judgement give_up(struct step_ctx *ctx, enum loss_cause cause, int rank,
                              const char *reason) {
  ctx->lost =
      (struct lost_state){.reason = reason, .cause = cause, .step = ctx->clock.step, .rank = rank};
  return JUDGED_LOST;
}

/* A NaN that every rank computes comes from the weights. Going on would only spread it. */
static enum judgement act_on(struct step_ctx *ctx, enum rerun_verdict verdict, struct blame blame) {
  if (verdict == VERDICT_BAD_RANK)
    return give_up(ctx, LOSS_BAD_RANK, blame.rank,
                   "its errors came again in every replay, whichever samples it was given");
  if (verdict == VERDICT_UNRESOLVED && blame.conflict != NO_RANK)
    return give_up(ctx, LOSS_ALARM, blame.conflict,
                   "it and the next replica get different results from the same inputs, and "
                   "nothing says which of them is wrong");
  if (verdict == VERDICT_UNRESOLVED && blame.mismatch != NO_RANK)
    return give_up(ctx, LOSS_ALARM, blame.mismatch,
                   "its replica and the next compute on different values for the same samples, so "
                   "the memory or the messages of one of them are corrupt");
  if (verdict == VERDICT_UNRESOLVED)
    return give_up(
        ctx, LOSS_ALARM, NO_RANK,
        "every replay raised an alarm and gave another result, and no one rank is to blame");
  if (verdict == VERDICT_GENUINE && nonfinite_found(ctx->detection.signals))
    return give_up(ctx, LOSS_ALARM, NO_RANK,
                   "the loss or the gradient norm is not finite in every replay, and no rank "
                   "computes wrongly, so the weights are corrupt or the training has diverged");
  return JUDGED_SOUND;
}

/* Collective. */
static enum judgement follow_up(struct step_ctx *ctx, unsigned alarms, uint64_t alarm_hashes) {
  struct detection *detection = &ctx->detection;
  struct try_result result = {
      .alarmed = alarms != 0,
      .signature =
          random_at(alarm_hashes, hash_bytes(&detection->signals, sizeof detection->signals)),
      .blame = {NO_RANK, NO_RANK, NO_RANK}};
  if (detection->rerun.stage == RERUN_ELSEWHERE)
    detection->failed_elsewhere = ctx->engine->checks.findings.proved_wrong;
  if (detection->rerun.stage == RERUN_BACK_IN_PLACE)
    result.blame = find_blame(ctx);
  enum rerun_verdict verdict = rerun_advance(&detection->rerun, &result);
  if (verdict == VERDICT_NONE)
    return detection->rerun.stage == RERUN_FIRST_TRY ? JUDGED_SOUND : JUDGED_REPLAY;
  enum judgement judgement = act_on(ctx, verdict, result.blame);
  alarm_records_add_verdict(ctx, verdict, detection->rerun.replays, alarms);
  return judgement;
}

enum judgement detection_judge_passes(struct step_ctx *ctx) {
  struct detection *detection = &ctx->detection;
  struct engine *engine = ctx->engine;
  if (!detection->active)
    return JUDGED_SOUND;
  struct pass_sums sums = sum_over_ranks(ctx);
  float norm = gradient_norm_of(&sums.squares);
  detection->signals = (struct step_signals){exact_sum_value(&sums.loss), norm};
  if (engine->clip > 0)
    engine->optimizer.gradient_scale = gradient_clip_scale(norm, engine->clip);
  unsigned alarms = agree_on_alarms(ctx, &sums);
  if (!comm_ok(ctx->comm))
    return JUDGED_LOST;
  if (alarms)
    alarm_records_add_alarms(ctx, alarms, detection->rerun.stage == RERUN_FIRST_TRY);
  return detection_may_replay(ctx) ? follow_up(ctx, alarms, sums.alarm_hashes) : JUDGED_SOUND;
}

void detection_prepare_replay(struct step_ctx *ctx) {
  struct error error;
  int shift = ctx->detection.rerun.stage == RERUN_ELSEWHERE;
  if (!loader_reload(&ctx->engine->loader, ctx->engine->step, shift, &error))
    step_ctx_fail(ctx, &error);
}

/* The update */

void detection_begin_update(struct step_ctx *ctx) {
  ctx->engine->optimizer.rejected = false;
  set_checking(ctx, NULL);
}

/* Only its owner can update a block, so there is no other rank to try. But a rank that disagrees
 * with itself twice on one piece is wrong whatever the right value is. */
enum judgement detection_judge_update(struct step_ctx *ctx) {
  enum { ALARMED, REPEATED, BALLOT_SIZE };
  struct detection *detection = &ctx->detection;
  if (!detection->active || options_of(ctx)->redundant == 0)
    return JUDGED_SOUND;
  struct operation_alarm alarm = ctx->engine->checks.findings.alarms[DETECTOR_REDUNDANT];
  bool repeated =
      alarm.raised && detection->rejected.raised && alarm.number == detection->rejected.number;
  uint64_t from_end = (uint64_t)(ctx->comm->ranks - ctx->comm->rank); /* the lowest rank wins */
  uint64_t ballot[BALLOT_SIZE] = {
      [ALARMED] = alarm.raised ? from_end : 0, [REPEATED] = repeated ? from_end : 0};
  detection->rejected = alarm;
  detection->failed_own_checks = repeated;
  if (!comm_allreduce(ctx->comm, ballot, BALLOT_SIZE, REDUCE_MAX))
    return JUDGED_LOST;
  if (ballot[ALARMED])
    alarm_records_add_alarms(ctx, 1U << DETECTOR_REDUNDANT, detection->rejections == 0);
  if (!detection_may_replay(ctx) || (!ballot[ALARMED] && detection->rejections == 0))
    return JUDGED_SOUND;
  if (ballot[ALARMED] && !ballot[REPEATED] && detection->rejections < MAX_REJECTIONS) {
    detection->rejections++;
    return JUDGED_REPLAY;
  }

  enum judgement judgement = JUDGED_SOUND;
  enum rerun_verdict verdict = VERDICT_TRANSIENT;
  if (ballot[REPEATED]) {
    verdict = VERDICT_BAD_RANK;
    judgement = give_up(ctx, LOSS_BAD_RANK, ctx->comm->ranks - (int)ballot[REPEATED],
                        "it failed twice to get the same update from the same values");
  } else if (ballot[ALARMED]) {
    verdict = VERDICT_UNRESOLVED;
    judgement = give_up(ctx, LOSS_ALARM, ctx->comm->ranks - (int)ballot[ALARMED],
                        "errors keep appearing in the update faster than it can be replayed");
  }
  alarm_records_add_verdict(ctx, verdict, detection->rejections, 1U << DETECTOR_REDUNDANT);
  detection->rejections = 0;
  return judgement;
}
