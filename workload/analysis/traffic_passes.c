#include "workload/analysis/traffic_passes.h"

#include "comm/ps/gradient_reducer.h"

/* Whose passes are being added up. */
struct counted {
  struct traffic *traffic;
  const struct partition *partition;
  const struct layer_accesses *accesses;
  int stage, rank;
  uint64_t ranks, experts;
};

/* How many of the microbatches that make an access are the step's first, and how many are not. */
struct times {
  uint64_t first, later;
};

static struct times times_of(enum occasion occasion, uint64_t microbatches) {
  uint64_t later = occasion == IN_FIRST_MICROBATCH ? 0 : microbatches - 1;
  return (struct times){occasion_includes(occasion, 0, microbatches),
                        occasion == IN_LAST_MICROBATCH ? min_u64(1, later) : later};
}

/* The counted ranks' own parts of a buffer that a group along an axis divides. */
static uint64_t own_parts(const struct counted *counted, enum mesh_axis axis, uint64_t bytes) {
  const struct mesh *mesh = &counted->partition->shards.mesh;
  if (counted->rank == WHOLE_STAGE)
    return counted->ranks / (uint64_t)mesh_axis_size(mesh, axis) * bytes;
  return traffic_own_part(bytes, GRANULE_BYTES, mesh_axis_group(mesh, counted->rank, axis));
}

static void add_on_axis(const struct counted *counted, enum collective_kind kind,
                        enum mesh_axis axis, struct operand operand, uint64_t bytes,
                        uint64_t times) {
  traffic_add_collective(
      counted->traffic,
      (struct collective_traffic){
          kind, TAG_TENSOR + axis, mesh_axis_size(&counted->partition->shards.mesh, axis),
          times * counted->ranks * bytes >> operand.widened,
          times * own_parts(counted, axis, bytes) >> operand.widened, operand, operand});
}

static void add_gradient(const struct counted *counted, const struct mem_access *access,
                         uint64_t used_bytes, struct times times) {
  const struct partition *partition = counted->partition;
  const struct tensor *tensor = &partition->model->tensors[access->tensor];
  uint64_t all = times.first + times.later;
  uint64_t begun = (partition_gradient_is_begun(partition, tensor, 0) ? times.first : 0) +
                   (partition_gradient_is_begun(partition, tensor, 1) ? times.later : 0);
  counted->traffic->stored[REGION_GRADIENTS] += counted->ranks * (all - begun) * tensor->bytes;
  traffic_rewrite(counted->traffic, REGION_GRADIENTS,
                  counted->ranks * (access->kind == MEM_WRITE_GRADIENT ? begun : all) * used_bytes);
}

/* A gather or a reduce-scatter, with the fp32 bytes of its weights and of those that are owned. */
static struct collective_traffic transfer_traffic(const struct counted *counted,
                                                  const struct mem_access *access) {
  const struct partition *partition = counted->partition;
  uint64_t offset = partition->offsets[access->tensor].weights;
  uint64_t bytes = counted->accesses->transfers[access->detail].bytes;
  int holders = shards_buffer_at(&partition->shards, counted->stage, offset).holders;
  return (struct collective_traffic){
      .members = holders,
      .whole_bytes = counted->ranks * bytes,
      .own_bytes = counted->rank == WHOLE_STAGE
                       ? counted->ranks / (uint64_t)holders * bytes
                       : shards_owned_within(&partition->shards, counted->rank, counted->stage,
                                             offset, bytes)};
}

static void add_gather(const struct counted *counted, const struct mem_access *access,
                       uint64_t times) {
  struct traffic *traffic = counted->traffic;
  bool bf16 = counted->partition->shards.bf16;
  struct collective_traffic op = transfer_traffic(counted, access);
  op.kind = COLLECTIVE_ALL_GATHER;
  op.tag = TAG_WEIGHTS;
  op.whole_bytes = times * op.whole_bytes >> bf16;
  op.own_bytes = times * op.own_bytes >> bf16;
  op.input = (struct operand){REGION_MASTER, 0, bf16};
  if (counted->accesses->transfers[access->detail].staged) {
    uint64_t cast_bytes = bf16 ? op.own_bytes : 0;
    traffic->loaded[REGION_MASTER] += op.own_bytes << bf16;
    traffic->stored[REGION_ACTIVATIONS] += cast_bytes + op.own_bytes;
    traffic->loaded[REGION_ACTIVATIONS] += cast_bytes + op.whole_bytes;
    traffic->stored[REGION_WEIGHTS] += op.whole_bytes;
    op.input = (struct operand){REGION_ACTIVATIONS, 0, false};
  }
  traffic_add_collective(traffic, op);
}

static void add_scatter(const struct counted *counted, const struct mem_access *access,
                        struct times times) {
  struct traffic *traffic = counted->traffic;
  bool bf16 = reducer_sends_bf16(&counted->partition->shards);
  struct collective_traffic op = transfer_traffic(counted, access);
  uint64_t added_bytes = times.later * op.own_bytes;
  op.kind = COLLECTIVE_REDUCE_SCATTER;
  op.tag = TAG_GRADIENTS;
  op.whole_bytes = (times.first + times.later) * op.whole_bytes >> bf16;
  op.own_bytes = (times.first + times.later) * op.own_bytes >> bf16;
  op.input = op.output = (struct operand){REGION_GRADIENTS, 0, bf16};
  traffic_add_collective(traffic, op);
  if (counted->accesses->transfers[access->detail].staged) {
    traffic->loaded[REGION_ACTIVATIONS] += added_bytes;
    traffic_rewrite(traffic, REGION_GRADIENTS, added_bytes);
  } else {
    traffic->loaded_besides[REGION_GRADIENTS] += added_bytes;
    traffic->collective_bytes += added_bytes;
  }
}

static void add_access(const struct counted *counted, const struct mem_access *access) {
  struct traffic *traffic = counted->traffic;
  const struct partition *partition = counted->partition;
  const struct tensor *tensor = &partition->model->tensors[access->tensor];
  struct times times = times_of(access->occasion, partition->batch.microbatches);
  uint64_t each = times.first + times.later;
  uint64_t all = counted->ranks * each;
  uint64_t used_bytes = tensor->expert <= counted->experts ? tensor->bytes : 0;
  if (tensor->form == FORM_TABLE && access->kind != MEM_WRITE_GRADIENT)
    used_bytes = batch_tokens(&partition->batch) * table_window(tensor, 0).bytes;
  switch (access->kind) {
  case MEM_READ_TOKENS:
    traffic->loaded[REGION_DATA] += all * partition_tokens(partition, 0).bytes;
    break;
  case MEM_READ_WEIGHTS:
  case MEM_READ_ROWS:
    traffic->loaded[partition->access_options.state == STATE_MASTER ? REGION_MASTER
                                                                    : REGION_WEIGHTS] +=
        all * shards_narrow(&partition->shards, used_bytes);
    break;
  case MEM_UPDATE_ROWS:
    traffic_rewrite(traffic, REGION_WEIGHTS, all * used_bytes);
    break;
  case MEM_WRITE_GRADIENT:
  case MEM_ADD_ROW_GRADIENTS:
    add_gradient(counted, access, used_bytes, times);
    break;
  case MEM_ALL_REDUCE_GRADIENT:
    add_on_axis(counted, COLLECTIVE_ALL_REDUCE, AXIS_TENSOR,
                (struct operand){REGION_GRADIENTS, 0, reducer_sends_bf16(&partition->shards)},
                tensor->bytes, each);
    break;
  case MEM_READ:
  case MEM_LOAD_INPUT:
  case MEM_LOAD_SCORES:
  case MEM_LOAD_DEFERRED:
    traffic->loaded[REGION_ACTIVATIONS] += all * counted->accesses->views[access->detail].bytes;
    break;
  case MEM_WRITE:
  case MEM_SAVE_INPUT:
  case MEM_SAVE_SCORES:
  case MEM_STORE_DEFERRED:
    traffic->stored[REGION_ACTIVATIONS] += all * counted->accesses->views[access->detail].bytes;
    break;
  case MEM_COLLECTIVE: {
    const struct layer_collective *op = &counted->accesses->collectives[access->detail];
    add_on_axis(counted, op->kind, op->axis, (struct operand){REGION_ACTIVATIONS, 0, op->widened},
                max_u64(op->input.bytes, op->output.bytes), each);
    break;
  }
  case MEM_GATHER_WEIGHTS:
    add_gather(counted, access, each);
    break;
  case MEM_SCATTER_GRADIENTS:
    add_scatter(counted, access, times);
    break;
  default: /* the rest move no bytes */
    break;
  }
}

void traffic_add_layer(struct traffic *traffic, const struct partition *partition, uint64_t layer,
                       int rank, uint64_t experts) {
  const struct mesh *mesh = &partition->shards.mesh;
  struct counted counted = {
      .traffic = traffic,
      .partition = partition,
      .accesses = &partition->accesses[layer],
      .stage = partition_layer_stage(partition, layer),
      .rank = rank,
      .ranks = rank == WHOLE_STAGE ? (uint64_t)(mesh_workers(mesh) / mesh->stages) : 1,
      .experts = experts};
  for (size_t pass = 0; pass < COUNT_OF(counted.accesses->passes); pass++) {
    const struct mem_accesses *accesses = &counted.accesses->passes[pass];
    for (uint64_t i = 0; i < accesses->count; i++)
      add_access(&counted, &accesses->list[i]);
  }
}
