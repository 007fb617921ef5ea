#include "workload/parallel/replay.h"

struct span replay_span(const struct pipeline *pipeline) {
  const struct compute *compute = &pipeline->compute;
  const struct partition *partition = compute->partition;
  if (!pipeline->set_aside || !(compute->pass.kind & PASS_INPUT_GRADIENT))
    return (struct span){0};
  const struct layer_accesses *layer = &partition->accesses[compute->layer];
  const struct mem_accesses *forward = &layer->passes[PASS_FORWARD];
  for (const struct mem_access *access = forward->list; access < forward->list + forward->count;
       access++)
    if (access->kind == MEM_WRITE || access->kind == MEM_SAVE_INPUT)
      return compute_view(compute, layer->views[access->detail]);
  return (struct span){0};
}

/* With one stage no chunk's input is kept, so the replay begins at the model's first layer. */
bool replay_forward(struct pipeline *pipeline) {
  struct compute *compute = &pipeline->compute;
  const struct partition *partition = compute->partition;
  const struct device *device = compute->server->ctx.memory->device;
  const struct compute interrupted = *compute;
  uint64_t floats = partition_boundary_floats(partition);
  uint64_t first = 0;
  if (partition->schedule.stages > 1)
    first = partition_chunk(partition, compute->stage, compute->pass.chunk)->layers.first;
  device->pack(device, pipeline->set_aside, compute->boundary, floats, false);
  if (first > 0 && !pipeline_restore_input(pipeline))
    return false;
  compute->pass.kind = PASS_FORWARD;
  for (compute->layer = first; compute->layer <= interrupted.layer && !compute->halted;
       compute->layer++)
    pipeline->backend->run_layer(compute);
  bool intact = !compute->halted;
  device->unpack(device, compute->boundary, pipeline->set_aside, floats, false);
  compute->pass = interrupted.pass;
  compute->layer = interrupted.layer;
  compute->position = interrupted.position;
  compute->loss_sum = interrupted.loss_sum;
  return intact;
}
