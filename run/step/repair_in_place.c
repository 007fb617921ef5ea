#include "run/step/repair_in_place.h"

#include <string.h>

#include "run/step/error_monitor.h"
#include "run/step/profiler.h"
#include "workload/parallel/replay.h"

enum {
  /* More repairs than these in one try at the passes suggest a wide fault. The ladder finds all of
   * such a fault at once, so it is left to the ladder. */
  MAX_REFETCHES_PER_TRY = 16,
  MAX_REPLAYS_PER_TRY = 3,
  /* One rewrite may not do: a page with stuck cells fails its read-back, and is only then retired.
   */
  MAX_REWRITES = 3,
};

/* Each of these three writes a span afresh, and returns false if it cannot. */

static bool refetch_weights(struct step_ctx *ctx, struct span span) {
  const struct shard_map *map = &ctx->partition->shards;
  struct block block = shards_find(map, ctx->comm->rank, shards_widen(map, span.offset));
  return refetch_block(&ctx->engine->refetcher, &block);
}

static bool refetch_tokens(struct step_ctx *ctx, struct span span) {
  struct error unused; /* the ladder will meet it again, and report it */
  return loader_refetch(&ctx->engine->loader, ctx->engine->step, span, &unused);
}

static bool replay_microbatch(struct step_ctx *ctx, struct span span) {
  (void)span;
  return replay_forward(&ctx->engine->pipeline);
}

struct remedy {
  bool (*rewrite)(struct step_ctx *ctx, struct span span); /* NULL if there is no remedy */
  struct span span;                                        /* that it rewrites */
  enum recovery_phase phase;                               /* that its time counts as */
};

/* The first block of weights that has lost some of a span. */
static struct span first_damaged_block(const struct step_ctx *ctx, struct span span) {
  const struct shard_map *map = &ctx->partition->shards;
  const struct region *region = &ctx->engine->memory.regions[REGION_WEIGHTS];
  uint64_t at = span.offset;
  while (at + GRANULE_BYTES < span.offset + span.bytes && !region_is_lost(region, at))
    at += GRANULE_BYTES;
  struct block block = shards_find(map, ctx->comm->rank, shards_widen(map, at));
  return (struct span){REGION_WEIGHTS, shards_narrow(map, block.weights_offset),
                       shards_narrow(map, block.bytes)};
}

static struct remedy choose_remedy(struct step_ctx *ctx, struct span failed) {
  struct engine *engine = ctx->engine;
  bool may_refetch = ctx->in_place_repairs[RUNG_REFETCH] < MAX_REFETCHES_PER_TRY;
  bool may_replay = ctx->in_place_repairs[RUNG_REPLAY] < MAX_REPLAYS_PER_TRY;
  if (failed.region == REGION_WEIGHTS && may_refetch && refetch_is_possible(&engine->refetcher))
    return (struct remedy){refetch_weights, first_damaged_block(ctx, failed), PHASE_FETCH};
  if (failed.region == REGION_DATA && may_refetch)
    return (struct remedy){refetch_tokens, failed, PHASE_FETCH};
  if (failed.region == REGION_ACTIVATIONS && may_replay) {
    struct span slot = replay_span(&engine->pipeline);
    if (failed.offset - slot.offset < slot.bytes)
      return (struct remedy){replay_microbatch, slot, PHASE_REPLAY};
  }
  return (struct remedy){0};
}

/* Rewrites the span and reads it back, until it holds. */
static bool apply(struct step_ctx *ctx, const struct remedy *remedy, uint64_t *phases_ns) {
  struct memory *memory = &ctx->engine->memory;
  struct span span = remedy->span;
  struct region *region = &memory->regions[span.region];
  for (int tries = 0; tries < MAX_REWRITES && memory->damage.unretirable.bytes == 0; tries++) {
    uint64_t start_ns = clock_now_ns();
    if (!remedy->rewrite(ctx, span))
      return false;
    uint64_t written_ns = clock_now_ns();
    region_check(region, span.offset, span.bytes);
    phases_ns[remedy->phase] += written_ns - start_ns;
    phases_ns[PHASE_VERIFY] += clock_now_ns() - written_ns;
    if (region_lost_bytes(region, span.offset, span.bytes) == 0)
      return true;
  }
  return false;
}

/* Takes what is now sound off the list of damage, and records the recovery. */
static void record_repair(struct step_ctx *ctx, enum region_id id, const uint64_t *phases_ns) {
  struct memory *memory = &ctx->engine->memory;
  struct damage *damage = &memory->damage;
  uint64_t kept = 0;
  for (uint64_t i = 0; i < damage->count; i++) {
    struct span span = damage->spans[i];
    if (span.region == id && region_lost_bytes(&memory->regions[id], span.offset, span.bytes) == 0)
      monitor_add_repair(ctx->monitor, span, phases_ns);
    else
      damage->spans[kept++] = span;
  }
  damage->count = kept;
  rung_record_add(&ctx->monitor->rungs[ladder_rung(id)], phases_ns);
}

/* While a repair polls, gradients may be summed, and that work is not wasted. So only the regions
 * that a repair itself touches are counted. */
static uint64_t repairable_traffic(const struct memory *memory) {
  return memory->regions[REGION_WEIGHTS].moved_bytes + memory->regions[REGION_DATA].moved_bytes +
         memory->regions[REGION_ACTIVATIONS].moved_bytes;
}

static bool repair(void *context, struct span failed) {
  struct step_ctx *ctx = context;
  struct engine *engine = ctx->engine;
  struct memory *memory = &engine->memory;
  const struct region *region = &memory->regions[failed.region];
  /* A load also fails when its device or a transfer does, and then nothing is marked as lost. */
  if (region->lost_pages == 0 || !comm_ok(ctx->comm))
    return false;
  struct remedy remedy = choose_remedy(ctx, failed);
  if (!remedy.rewrite)
    return false;
  ctx->in_place_repairs[ladder_rung(failed.region)]++;

  struct stopwatch time = stopwatch_snapshot(&engine->watch);
  enum activity before = stopwatch_switch(&engine->watch, ACTIVITY_RECOVERY);
  uint64_t traffic = repairable_traffic(memory);
  uint64_t start_ns = clock_now_ns();
  uint64_t phases_ns[PHASE_COUNT] = {[PHASE_DETECT] = start_ns - region->lost_since_ns};
  bool repaired = apply(ctx, &remedy, phases_ns);
  if (repaired)
    record_repair(ctx, failed.region, phases_ns);
  tracer_span(&ctx->profiler->tracer, "repair", start_ns);
  memory->wasted_bytes += repairable_traffic(memory) - traffic;
  stopwatch_charge_to_recovery(&engine->watch, &time);
  stopwatch_switch(&engine->watch, before);
  return repaired;
}

void repair_in_place_begin(struct step_ctx *ctx) {
  memset(ctx->in_place_repairs, 0, sizeof ctx->in_place_repairs);
  ctx->engine->pipeline.compute.repair = (struct repair_hook){repair, ctx};
}

void repair_in_place_end(struct step_ctx *ctx) {
  ctx->engine->pipeline.compute.repair = (struct repair_hook){0};
}
