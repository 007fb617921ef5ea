#include "run/rank/checkpoint_load.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "run/step/async_step.h"

/* A page that keeps failing is retired at its second error, so the third load finds sound memory.
 */
enum { MAX_LOADS = 3 };

static bool read_manifest(const struct rank *rank, uint64_t step, json_t **manifest,
                          struct error *error) {
  const struct run_history *history = &rank->run.history;
  struct path store = rank_path(rank, CHECKPOINTS_FOLDER);
  if (!checkpoint_store_read_manifest(store.text, step, manifest, error))
    return false;
  const json_t *saved = json_at(*manifest, "sections." HISTORY_SECTION);
  if (json_hex_at(saved, "identity.id") != json_hex_at(history->identity, "id") ||
      json_count_at(saved, "losses") != history->state.losses)
    return fail_damaged(error, "%s is of another run or trial",
                        checkpoint_store_path(store.text, step).text);
  return true;
}

/* Collective: whether no rank has found damage in its master weights or moments. */
static bool owned_state_is_sound(struct rank *rank) {
  const struct damage *damage = &rank->engine.memory.damage;
  uint64_t damaged = 0;
  for (uint64_t i = 0; i < damage->count; i++)
    damaged |= region_is_owned(damage->spans[i].region);
  comm_allreduce(rank->world, &damaged, 1, REDUCE_MAX);
  return !damaged;
}

/* Memory that has failed may not hold what was loaded into it, so it is read back. */
static void read_back(struct rank *rank, struct shard_load *load) {
  uint64_t start_ns = clock_now_ns();
  for (enum region_id id = REGION_MASTER; region_is_owned(id); id++) {
    struct region *region = &rank->engine.memory.regions[id];
    for (uint64_t at = 0; at < region->bytes; at += MIB) {
      region_check(region, at, min_u64(MIB, region->bytes - at));
      comm_poll(rank->world);
    }
  }
  load->verify_ns += clock_now_ns() - start_ns;
}

/* Collective. */
static bool load_shards(struct rank *rank, const json_t *manifest, struct shard_load *load,
                        struct error *error) {
  struct step_ctx *ctx = &rank->ctx;
  struct engine *engine = &rank->engine;
  const struct shard_map *shards = &rank->job.partition.shards;
  uint64_t trial_step = json_count_at(manifest, "step") - ctx->run->trial_base;
  step_ctx_set_step(ctx, trial_step);
  engine->ladder.step = 0;
  engine_reset_step(engine, trial_step);
  async_reset(ctx);
  for (int loads = 0; loads < MAX_LOADS; loads++) {
    engine->memory.damage = (struct damage){0};
    if (shards->bf16) /* a checkpoint covers only one granule of each tensor's padding */
      train_state_clear(&ctx->state, CLEAR_ALL);
    bool ok =
        checkpoint_store_load(rank_path(rank, CHECKPOINTS_FOLDER).text, manifest,
                              shards_saver(shards, ctx->comm->rank), &ctx->state, load, error);
    if (!comm_agree(rank->world, ok, error))
      return false;
    train_state_clear(&ctx->state, CLEAR_BUT_OWNED);
    read_back(rank, load);
    server_set_versions(&engine->server, trial_step, 0, false);
    redundancy_fill(&engine->redundancy);
    if (owned_state_is_sound(rank))
      return comm_agree(rank->world, true, error);
  }
  error_set(error, CODE_UNRECOVERABLE,
            "memory does not hold the checkpoint that is loaded into it");
  return false;
}

/* Collective. */
static bool load_step(struct rank *rank, uint64_t step, struct shard_load *load,
                      struct error *error) {
  json_t *manifest = NULL;
  bool ok = rank->world->rank > 0 || read_manifest(rank, step, &manifest, error);
  ok = comm_agree(rank->world, ok, error);
  if (ok)
    ok = comm_broadcast_json(rank->world, &manifest, 0);
  if (ok)
    ok = load_shards(rank, manifest, load, error);
  if (ok) {
    struct kept_steps kept;
    kept_from_json(&kept, json_at(manifest, "sections." HISTORY_SECTION));
    run_history_roll_back(&rank->run.history, step, &kept);
  }
  json_decref(manifest);
  return ok;
}

uint64_t checkpoint_load_newest_before(struct rank *rank, uint64_t step) {
  if (rank->world->rank == 0)
    step = checkpoint_store_newest_before(rank_path(rank, CHECKPOINTS_FOLDER).text, step);
  if (!comm_broadcast(rank->world, &step, sizeof step, 0))
    return NO_CHECKPOINT;
  return step;
}

bool checkpoint_load_newest(struct rank *rank, struct pending_restore *restore,
                            struct error *error) {
  struct checkpoint_state *state = &rank->run.history.state.checkpoints;
  struct checkpoint_stats *stats = &rank->run.history.stats.checkpoints;
  struct path store = rank_path(rank, CHECKPOINTS_FOLDER);
  struct shard_load load = {0};
  struct error first_damage = {CODE_OK, "there is none"};
  uint64_t start_ns = clock_now_ns();
  uint64_t damaged = 0;
  uint64_t step = NO_CHECKPOINT;
  checkpoint_await(&rank->checkpoint.writer); /* one that was given up may yet be published */
  for (;;) {
    step = checkpoint_load_newest_before(rank, step);
    if (step == NO_CHECKPOINT) {
      error_set(error, CODE_UNRECOVERABLE, "no checkpoint in %s can be loaded: %s", store.text,
                first_damage.message);
      return false;
    }
    if (load_step(rank, step, &load, error))
      break;
    if (!comm_ok(rank->world) || error->code != CODE_CORRUPT)
      return false;
    if (damaged++ == 0)
      first_damage = *error;
  }
  if (damaged)
    rank_warn(rank, "fell back to the checkpoint of step %" PRIu64 ", past %" PRIu64 " damaged: %s",
              step, damaged, first_damage.message);
  if (damaged && rank->world->rank == 0)
    checkpoint_store_set_aside_after(store.text, step);
  uint64_t from_page_cache = load.cached;
  comm_allreduce(rank->world, &from_page_cache, 1, REDUCE_MAX);
  stats->damaged += damaged;
  stats->loads++;
  stats->cached_loads += from_page_cache;
  state->have_one = true;
  state->taken_step = state->newest_step = step;
  restore->loaded = true;
  restore->cached = from_page_cache;
  restore->phases_ns[PHASE_VERIFY] += load.verify_ns;
  restore->phases_ns[PHASE_FETCH] += clock_now_ns() - start_ns - load.verify_ns;
  return true;
}
