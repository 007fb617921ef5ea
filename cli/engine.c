#include "cli/engine.h"

#include "base/numbers.h"
#include "fault/inject/ledger.h"
#include "fault/recover/checkpoint.h"

void engine_carve(struct engine *engine, const struct job *job, int rank, struct comm *comm,
                  struct arena *arena) {
  const struct scenario *scenario = job->scenario;
  const struct partition *partition = &job->partition;
  const struct kernels *kernels = kernels_for(scenario->isa);
  struct server *server = &engine->server;
  struct memory_options memory = {
      .element_bytes = sizeof(float),
      .code = job->code,
      .isa = scenario->isa,
      .retirement = {.threshold = scenario->retire, .spares = scenario->spare_frames}};
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    memory.bytes[region] = partition_region_bytes(partition, rank, region);
  memory_carve(&engine->memory, &memory, arena);
  server_carve(
      server,
      &(struct server_options){&partition->shards, rank, comm, &engine->memory, &engine->watch},
      arena);
  pipeline_carve(&engine->pipeline, partition, job->backend, kernels, server, arena);
  optimizer_carve(&engine->optimizer, server, kernels, arena);
  struct loader_options loader = {.partition = partition,
                                  .file = &job->tokens,
                                  .order = scenario->order,
                                  .seed = scenario->seed,
                                  .last_step = scenario->steps,
                                  .rank = rank,
                                  .comm = comm,
                                  .region = &engine->memory.regions[REGION_DATA]};
  loader_carve(&engine->loader, &loader, arena);
  scrubber_start(&engine->scrubber, &engine->memory, scenario->scrub);
  redundancy_carve(&engine->redundancy, &partition->stripes, server, kernels, scenario->spares > 0,
                   arena);
  ladder_carve(&engine->ladder, server, &engine->loader, &partition->stripes, arena);
  engine->pending =
      arena_take(arena, divide_up(shards_most_rounds(&partition->shards), 64), sizeof(uint64_t));
  engine->window_bytes =
      checkpoint_window_bytes(memory.bytes[REGION_MASTER], scenario_has_checkpoints(scenario));
  engine->window = arena_take(arena, engine->window_bytes, 1);
}

static struct budget worker_budget(const struct job *job, int rank) {
  struct engine engine;
  struct arena arena = {0};
  struct budget budget = {0};
  engine_carve(&engine, job, rank, NULL, &arena);
  for (enum region_id region = 0; region < REGION_COUNT; region++) {
    budget.regions[region] = engine.memory.regions[region].bytes;
    budget.check_bytes += code_check_bytes(job->code, budget.regions[region]);
    budget.state_bytes += budget.regions[region];
  }
  budget.state_bytes += budget.check_bytes;
  budget.arena_bytes = arena.used_bytes;
  budget.snapshot_bytes = engine.window_bytes;
  budget.total_bytes = arena.used_bytes + job->model.tensor_count * sizeof(struct tensor);
  budget.buffer_bytes = budget.total_bytes - budget.state_bytes - budget.snapshot_bytes;
  budget.ledger_bytes =
      (uint64_t)(job->ledger_reach * (double)engine.memory.frames) * LEDGER_PAGE_BYTES;
  budget.total_bytes += budget.ledger_bytes;
  return budget;
}

struct budget engine_budget(const struct job *job, int rank) {
  struct budget largest = {0};
  if (rank < job->workers || job_is_per_host(job))
    return worker_budget(job, rank % job->workers);
  for (int worker = 0; worker < job->workers; worker++) {
    struct budget budget = worker_budget(job, worker);
    largest = budget.arena_bytes > largest.arena_bytes ? budget : largest;
  }
  return largest;
}
