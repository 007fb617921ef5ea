#include "workload/parallel/pipeline.h"

#include <string.h>

#include "workload/parallel/stage_boundary.h"

static uint64_t wire_bytes(const struct partition *partition) {
  return shards_narrow(&partition->shards, boundary_floats(partition) * sizeof(float));
}

/* With one chunk, one buffer each way is enough: the neighbour takes the last send before it needs
 * anything that this stage has yet to do. With more, a send may wait for as long as a pass is in
 * flight. */
void pipeline_allocate(struct pipeline *pipeline, const struct pipeline_options *options,
                       struct server *server, struct arena *arena) {
  const struct partition *partition = options->partition;
  const struct schedule *schedule = &partition->schedule;
  int stage = server->at.place.stage;
  bool sends = schedule->stages > 1 && stage != NO_STAGE;
  uint64_t room_bytes = shards_narrow(&partition->shards, padded_bytes(boundary_floats(partition)));
  *pipeline =
      (struct pipeline){.compute = {.partition = partition,
                                    .kernels = options->kernels,
                                    .server = server,
                                    .stage = stage},
                        .backend = options->backend,
                        .ready_from = options->ready_from,
                        .depth = sends && schedule->chunks > 1 ? partition->most_in_flight : sends};
  routing_allocate(&pipeline->compute.routing, &partition->model->shape,
                   batch_tokens(&partition->batch), options->seed, options->zipf, arena);
  compute_allocate(&pipeline->compute, options->backend, arena);
  pipeline->incoming = message_take_on(arena, server->at.wire, sends ? room_bytes : 0);
  pipeline->forward.boxes =
      mailboxes_take(&server->at, arena, pipeline->depth,
                     stage < schedule->stages - 1 || schedule->chunks > 1 ? room_bytes : 0);
  pipeline->backward.boxes = mailboxes_take(&server->at, arena, pipeline->depth,
                                            stage > 0 || schedule->chunks > 1 ? room_bytes : 0);
}

void pipeline_begin(struct pipeline *pipeline) {
  pipeline->compute.halted = false;
  pipeline->compute.loss_sum = 0;
  pipeline->busy_ns = pipeline->span_ns = 0;
  pipeline->began_ns = clock_now_ns();
}

/* The rank of a leg in this replica; or -1 past either end, or if it is this one. */
static int rank_of(const struct pipeline *pipeline, int leg) {
  const struct station *at = &pipeline->compute.server->at;
  const struct schedule *schedule = &pipeline->compute.partition->schedule;
  bool inside = leg >= 0 && leg < schedule_virtual_stages(schedule) && schedule->stages > 1;
  return inside ? mesh_rank(&at->map->mesh, leg % schedule->stages, at->place.replica) : -1;
}

static void take_input(struct pipeline *pipeline, int peer, enum tag tag) {
  struct compute *compute = &pipeline->compute;
  const struct station *at = &compute->server->at;
  uint64_t bytes = wire_bytes(compute->partition);
  stopwatch_switch(at->watch, ACTIVITY_IDLE);
  compute->halted |= !comm_receive_now(at->comm, pipeline->incoming, bytes, peer, tag);
  stopwatch_switch(at->watch, ACTIVITY_COMM);
  if (!compute->halted)
    boundary_take(compute, pipeline->incoming);
}

static void give_output(struct pipeline *pipeline, struct outlet *outlet, int peer, enum tag tag) {
  struct compute *compute = &pipeline->compute;
  const struct station *at = &compute->server->at;
  struct mailbox *box = &outlet->boxes[outlet->sent++ % pipeline->depth];
  stopwatch_switch(at->watch, ACTIVITY_IDLE);
  comm_wait(at->comm, &box->request);
  stopwatch_switch(at->watch, ACTIVITY_COMM);
  box->message->intact = !compute->halted;
  box->message->bytes = wire_bytes(compute->partition);
  if (!compute->halted)
    boundary_give(compute, box->message);
  comm_send(at->comm, &box->request, box->message, peer, tag);
}

/* Under bf16 every boundary is rounded, so that it does not matter which of them are sent. */
static void run_unit(struct pipeline *pipeline, uint64_t unit) {
  struct compute *compute = &pipeline->compute;
  const struct partition *partition = compute->partition;
  const struct backend *backend = pipeline->backend;
  enum operation_kind kind = compute->operation.kind;
  (kind == OP_FORWARD           ? backend->forward
   : kind == OP_WEIGHT_GRADIENT ? backend->weight_gradient
                                : backend->backward)(compute, unit);
  if (partition->shards.bf16 && kind != OP_WEIGHT_GRADIENT)
    boundary_round(compute);
  compute->halted |= !comm_ok(compute->server->at.comm) ||
                     (compute->server->cache && compute->server->cache->halted);
  if (!compute->halted && kind & OP_WEIGHT_GRADIENT &&
      compute->microbatch + 1 == partition->batch.microbatches) {
    *pipeline->ready_from = partition_weights_offset(
        partition, &partition->model->tensors[partition->model->unit_starts[unit]]);
    comm_poll(compute->server->at.comm);
  }
}

void pipeline_operate(struct pipeline *pipeline, uint64_t index) {
  struct compute *compute = &pipeline->compute;
  const struct schedule *schedule = &compute->partition->schedule;
  struct cache *cache = compute->server->cache;
  struct stopwatch *watch = compute->server->at.watch;
  struct operation operation = schedule_operation(schedule, compute->stage, index);
  int leg = schedule_virtual_stage(schedule, compute->stage, operation.chunk);
  struct range units = compute->partition->legs[leg].units;
  bool forward = operation.kind == OP_FORWARD;
  bool travels = operation.kind != OP_WEIGHT_GRADIENT;
  enum tag tag = forward ? TAG_FORWARD : TAG_BACKWARD;
  int source = travels ? rank_of(pipeline, forward ? leg - 1 : leg + 1) : -1;
  int target = travels ? rank_of(pipeline, forward ? leg + 1 : leg - 1) : -1;

  compute->operation = operation;
  compute->operation_index = index;
  compute->microbatch = operation.microbatch;
  compute->held.tensor = NULL;
  compute->server->reading = 0;
  if (source >= 0)
    take_input(pipeline, source, tag);
  stopwatch_switch(watch, pipeline->backend->activity);
  uint64_t start_ns = watch->since_ns;
  if (cache)
    slots_reconsider(&cache->slots);
  for (uint64_t i = 0; i < units.end - units.first && !compute->halted; i++)
    run_unit(pipeline, forward ? units.first + i : units.end - 1 - i);
  if (cache)
    cache_put_down(cache);
  pipeline->span_ns = clock_now_ns() - pipeline->began_ns;
  pipeline->busy_ns += pipeline->began_ns + pipeline->span_ns - start_ns;
  if (target >= 0)
    give_output(pipeline, forward ? &pipeline->forward : &pipeline->backward, target, tag);
}

void pipeline_end(struct pipeline *pipeline) {
  const struct station *at = &pipeline->compute.server->at;
  stopwatch_switch(at->watch, ACTIVITY_IDLE);
  for (uint64_t i = 0; i < pipeline->depth; i++) {
    comm_wait(at->comm, &pipeline->forward.boxes[i].request);
    comm_wait(at->comm, &pipeline->backward.boxes[i].request);
  }
}
