/* Puts the detectors' alarms, verdicts and costs into the counters, the events and the ledger. The
 * ledger says whether an injected fault explains an alarm, but that goes only into the record. */
#pragma once

#include "run/step/step_ctx.h"

void alarm_records_begin_step(struct step_ctx *ctx, bool may_replay);

/* `alarms` has a bit for each detector that raised one on any rank, in the try that has just ended.
 * Those of a replay are not counted again, so `is_new` is false for them. */
void alarm_records_add_alarms(struct step_ctx *ctx, unsigned alarms, bool is_new);

/* Call it once ctx->lost says whether the verdict ends the step. `alarms` are the last try's. */
void alarm_records_add_verdict(struct step_ctx *ctx, enum rerun_verdict verdict, int replays,
                               unsigned alarms);

/* Call it at the end of a step that needed no second try. */
void alarm_records_add_costs(struct step_ctx *ctx);
