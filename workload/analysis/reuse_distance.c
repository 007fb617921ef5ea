#include "workload/analysis/reuse_distance.h"

#include <math.h>
#include <stdlib.h>

#include "base/heap.h"
#include "base/numbers.h"

enum { MAX_USES = 1 << 23 };

/* An object is one layer's part of one region, or one slot of its activations. A Fenwick tree over
 * time holds each object's size at the time of its last use, so a reuse distance is the sum of the
 * tree over the times since then. */
struct trace {
  const struct partition *partition;
  int rank, stage;
  uint64_t *tree, *last_uses;
  uint64_t uses, now;
  uint64_t slots; /* the last stands for the workspace */
  uint64_t workspace_bytes;
  bool counting; /* false in the first step, which only warms up */
  double distance_sums[REGION_COUNT], counted_bytes[REGION_COUNT]; /* for the means */
  struct reuse *by_region;
};

static void add_at(struct trace *trace, uint64_t time, uint64_t bytes) {
  for (; time <= trace->uses; time += time & -time)
    trace->tree[time] += bytes;
}

static uint64_t sum_until(const struct trace *trace, uint64_t time) {
  uint64_t sum = 0;
  for (; time > 0; time -= time & -time)
    sum += trace->tree[time];
  return sum;
}

static void use(struct trace *trace, enum region_id region, uint64_t layer, uint64_t slot,
                uint64_t bytes) {
  uint64_t in_layer = region == REGION_ACTIVATIONS ? REGION_COUNT + slot : region;
  uint64_t object = layer * (REGION_COUNT + trace->slots) + in_layer;
  uint64_t *last = &trace->last_uses[object];
  struct reuse *reuse = &trace->by_region[region];
  if (bytes == 0)
    return;
  if (*last && trace->counting) {
    double distance = (double)(sum_until(trace, trace->now) - sum_until(trace, *last - 1));
    trace->distance_sums[region] += distance * (double)bytes;
    reuse->most_bytes = fmax(reuse->most_bytes, distance);
    trace->counted_bytes[region] += (double)bytes;
  }
  if (*last)
    add_at(trace, *last, -bytes);
  *last = ++trace->now;
  add_at(trace, *last, bytes);
}

/* A layer's fp32 bytes: those that this rank computes with, and those that it owns. */
struct sizes {
  uint64_t used, owned;
};

static struct sizes layer_sizes(const struct trace *trace, uint64_t index) {
  const struct partition *partition = trace->partition;
  const struct model_layer *layer = &partition->model->layers[index];
  int stage = partition_layer_stage(partition, index);
  struct sizes sizes = {0};
  for (uint64_t i = 0; i < layer->tensor_count; i++) {
    const struct tensor *tensor = &partition->model->tensors[layer->first_tensor + i];
    if (stage == trace->stage)
      sizes.used += tensor->bytes;
    if (!tensor->alias)
      sizes.owned +=
          shards_owned_within(&partition->shards, trace->rank, stage,
                              partition_weights_offset(partition, tensor), tensor->bytes);
  }
  return sizes;
}

/* An access to any of a layer's weights or gradients counts as a use of all of them. A table's rows
 * are too few to count, but the first microbatch clears the table's whole gradient. */
static void trace_pass(struct trace *trace, const struct sizes *sizes, struct pass pass) {
  const struct partition *partition = trace->partition;
  const struct virtual_stage *chunk = partition_chunk(partition, trace->stage, pass.chunk);
  for (uint64_t i = 0; i < chunk->layers.end - chunk->layers.first; i++) {
    uint64_t layer =
        pass.kind == PASS_FORWARD ? chunk->layers.first + i : chunk->layers.end - 1 - i;
    const struct mem_accesses *accesses = &partition->accesses[layer].passes[pass.kind];
    if (accesses_include(accesses, MEM_READ_TOKENS))
      use(trace, REGION_DATA, 0, 0, partition_region_bytes(partition, trace->rank, REGION_DATA));
    if (accesses_include(accesses, MEM_READ_WEIGHTS))
      use(trace, REGION_WEIGHTS, layer, 0, shards_narrow(&partition->shards, sizes[layer].used));
    use(trace, REGION_ACTIVATIONS, layer, pass.microbatch % chunk->in_flight,
        partition->accesses[layer].area_bytes[AREA_SLOT]);
    use(trace, REGION_ACTIVATIONS, 0, trace->slots - 1, trace->workspace_bytes);
    if (accesses_include(accesses, MEM_WRITE_GRADIENT) ||
        (accesses_include(accesses, MEM_ADD_ROW_GRADIENTS) && pass.microbatch == 0))
      use(trace, REGION_GRADIENTS, layer, 0, sizes[layer].used);
  }
}

/* The pull, the passes, the reduction on a dedicated server, and the update. */
static void trace_step(struct trace *trace, const struct sizes *sizes) {
  const struct partition *partition = trace->partition;
  uint64_t layers = partition->model->layer_count;
  uint64_t redundancy_bytes = partition_region_bytes(partition, trace->rank, REGION_REDUNDANCY);
  bool has_gradients = partition_region_bytes(partition, trace->rank, REGION_GRADIENTS) > 0;
  for (uint64_t layer = 0; layer < layers; layer++) {
    use(trace, REGION_MASTER, layer, 0, sizes[layer].owned);
    use(trace, REGION_WEIGHTS, layer, 0, shards_narrow(&partition->shards, sizes[layer].used));
  }
  for (uint64_t i = 0; trace->stage != NO_STAGE && i < schedule_length(&partition->schedule); i++)
    trace_pass(trace, sizes, schedule_pass(&partition->schedule, trace->stage, i));
  for (uint64_t layer = layers; trace->stage == NO_STAGE && has_gradients && layer-- > 0;)
    use(trace, REGION_GRADIENTS, layer, 0, sizes[layer].owned);
  for (uint64_t layer = 0; layer < layers; layer++) {
    if (has_gradients && sizes[layer].owned > 0)
      use(trace, REGION_GRADIENTS, layer, 0,
          trace->stage == NO_STAGE ? sizes[layer].owned : sizes[layer].used);
    for (enum region_id region = REGION_MASTER; region_is_owned(region); region++)
      use(trace, region, layer, 0, sizes[layer].owned);
    use(trace, REGION_REDUNDANCY, layer, 0, redundancy_bytes / layers);
  }
}

void reuse_measure(const struct partition *partition, int rank,
                   struct reuse by_region[REGION_COUNT]) {
  uint64_t layers = partition->model->layer_count;
  struct trace trace = {.partition = partition,
                        .rank = rank,
                        .stage = mesh_place(&partition->shards.mesh, rank).stage,
                        .uses = 2 * layers * (15 * partition->batch.microbatches + REGION_COUNT),
                        .by_region = by_region};
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    by_region[region] = (struct reuse){NAN, NAN};
  if (trace.uses > MAX_USES || model_is_embedding(partition->model) ||
      partition->access_options.state != STATE_WHOLE || partition->access_options.framework)
    return;
  for (int i = 0; i < schedule_virtual_stages(&partition->schedule); i++)
    trace.slots = max_u64(trace.slots, partition->virtual_stages[i].in_flight + 1);
  if (trace.stage != NO_STAGE)
    trace.workspace_bytes = partition->stage_areas[trace.stage].activations[AREA_WORKSPACE];
  struct sizes *sizes = heap_calloc(layers, sizeof *sizes);
  trace.tree = heap_calloc(trace.uses + 1, sizeof(uint64_t));
  trace.last_uses = heap_calloc(layers * (REGION_COUNT + trace.slots), sizeof(uint64_t));

  for (uint64_t layer = 0; layer < layers; layer++)
    sizes[layer] = layer_sizes(&trace, layer);
  trace_step(&trace, sizes);
  trace.counting = true;
  trace_step(&trace, sizes);

  for (enum region_id region = 0; region < REGION_COUNT; region++)
    if (trace.counted_bytes[region] > 0)
      by_region[region].mean_bytes = trace.distance_sums[region] / trace.counted_bytes[region];
  free(sizes);
  free(trace.tree);
  free(trace.last_uses);
}
