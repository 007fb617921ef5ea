#include "workload/pipeline.h"

#include <string.h>

uint64_t pipeline_boundary_bytes(const struct partition *partition) {
  return batch_tokens(&partition->batch) * partition->model->shape.hidden * sizeof(float);
}

void pipeline_carve(struct pipeline *pipeline, const struct partition *partition,
                    const struct backend *backend, const struct kernels *kernels,
                    struct server *server, struct arena *arena) {
  int stage = server->place.stage;
  int stages = partition->shards.grid.stages;
  uint64_t bytes = pipeline_boundary_bytes(partition);
  *pipeline = (struct pipeline){
      .compute = {.partition = partition, .kernels = kernels, .server = server, .stage = stage},
      .backend = backend};
  compute_carve(&pipeline->compute, backend, arena);
  pipeline->incoming = message_take(arena, stages > 1 ? bytes : 0);
  pipeline->forward.message = message_take(arena, stage < stages - 1 ? bytes : 0);
  pipeline->backward.message = message_take(arena, stage > 0 ? bytes : 0);
}

void pipeline_begin(struct pipeline *pipeline) {
  pipeline->compute.halted = false;
  pipeline->compute.loss_sum = 0;
}

/* The rank `direction` stages on in this replica, or -1 past either end. */
static int neighbour(const struct pipeline *pipeline, int direction) {
  const struct server *server = pipeline->compute.server;
  int stage = server->place.stage + direction;
  bool inside = stage >= 0 && stage < server->map->grid.stages;
  return inside ? grid_rank(&server->map->grid, stage, server->place.replica) : -1;
}

static void take_input(struct pipeline *pipeline, int peer, enum tag tag) {
  struct compute *compute = &pipeline->compute;
  uint64_t bytes = pipeline_boundary_bytes(compute->partition);
  stopwatch_switch(compute->server->watch, ACTIVITY_IDLE);
  compute->halted |= !comm_receive_now(compute->server->comm, pipeline->incoming, bytes, peer, tag);
  stopwatch_switch(compute->server->watch, ACTIVITY_COMM);
  if (!compute->halted)
    memcpy(compute->boundary, pipeline->incoming->payload, bytes);
}

/* One buffer each way is enough. Waiting for the last send cannot deadlock, because the neighbour
 * takes it before it needs anything that this stage has yet to do. */
static void give_output(struct pipeline *pipeline, struct mailbox *box, int peer, enum tag tag) {
  struct compute *compute = &pipeline->compute;
  stopwatch_switch(compute->server->watch, ACTIVITY_IDLE);
  comm_wait(compute->server->comm, &box->request);
  stopwatch_switch(compute->server->watch, ACTIVITY_COMM);
  box->message->intact = !compute->halted;
  box->message->bytes = pipeline_boundary_bytes(compute->partition);
  if (!compute->halted)
    memcpy(box->message->payload, compute->boundary, box->message->bytes);
  comm_send(compute->server->comm, &box->request, box->message, peer, tag);
}

void pipeline_operate(struct pipeline *pipeline, struct operation operation) {
  struct compute *compute = &pipeline->compute;
  struct range units = partition_units(compute->partition, compute->stage);
  bool forward = operation.kind == OP_FORWARD;
  enum tag tag = forward ? TAG_FORWARD : TAG_BACKWARD;
  int source = neighbour(pipeline, forward ? -1 : 1);
  int target = neighbour(pipeline, forward ? 1 : -1);
  compute->microbatch = operation.microbatch;
  if (source >= 0)
    take_input(pipeline, source, tag);
  stopwatch_switch(compute->server->watch, pipeline->backend->activity);
  for (uint64_t i = 0; i < units.end - units.first && !compute->halted; i++) {
    if (forward)
      pipeline->backend->forward(compute, units.first + i);
    else
      pipeline->backend->backward(compute, units.end - 1 - i);
    compute->halted |= !comm_ok(compute->server->comm);
  }
  if (target >= 0)
    give_output(pipeline, forward ? &pipeline->forward : &pipeline->backward, target, tag);
}

void pipeline_end(struct pipeline *pipeline) {
  struct server *server = pipeline->compute.server;
  stopwatch_switch(server->watch, ACTIVITY_IDLE);
  comm_wait(server->comm, &pipeline->forward.request);
  comm_wait(server->comm, &pipeline->backward.request);
}
