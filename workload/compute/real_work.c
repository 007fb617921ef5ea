#include "workload/compute/real_work.h"

#include "workload/compute/real_ops.h"

/* How often a microbatch runs each kind of operation in its forward and backward passes. A matrix
 * has two gradients. Attention computes its scores again, and has four more products. A norm's
 * output is not saved, so it is computed again before its gradient. */
static const struct {
  uint64_t forward, backward;
} runs[] = {[SITE_MATMUL] = {1, 2}, [SITE_ATTENTION] = {2, 5}, [SITE_NORM] = {1, 2}};

bool real_work_is_for(const struct model *model, const struct tensor *used,
                      const struct tensor *tensor) {
  return !tensor || (used && (used->alias ? model->tensors : used) == tensor);
}

/* The work of running each of a layer's operations at a site once. */
static uint64_t work_of_layer(const struct partition *partition, const struct model_layer *layer,
                              enum site site, const struct tensor *wanted) {
  const struct model *model = partition->model;
  uint64_t tokens = batch_tokens(&partition->batch);
  uint64_t work = 0;
  if (site == SITE_ATTENTION && !wanted && layer->op_kinds & 1U << OP_ATTENTION)
    return tokens * partition->batch.seq_len * model->shape.heads * model->shape.head_dim;
  for (uint64_t i = layer->first_tensor; i < layer->first_tensor + layer->tensor_count; i++) {
    const struct tensor *tensor = &model->tensors[i];
    bool at_site = (site == SITE_MATMUL && tensor->form == FORM_MATRIX) ||
                   (site == SITE_NORM && tensor->form == FORM_GAIN);
    if (at_site && real_work_is_for(model, tensor, wanted))
      work += tokens * tensor_elements(tensor);
  }
  return work;
}

uint64_t real_work(const struct partition *partition, int rank, enum site site,
                   const struct tensor *tensor) {
  if (site == SITE_OPTIMIZER)
    return tensor ? 0
                  : OWNED_REGIONS * shards_owned_bytes(&partition->shards, rank) / sizeof(float);
  int stage = mesh_place(&partition->shards.mesh, rank).stage;
  uint64_t work = 0;
  for (uint64_t layer = 0; layer < partition->model->layer_count; layer++) {
    if (partition_layer_stage(partition, layer) != stage)
      continue;
    const struct mem_accesses *backward = &partition->accesses[layer].passes[PASS_BACKWARD];
    uint64_t forwards = accesses_include(backward, MEM_LOAD_INPUT) ? 2 : 1;
    work += (forwards * runs[site].forward + runs[site].backward) *
            work_of_layer(partition, &partition->model->layers[layer], site, tensor);
  }
  return work * partition->batch.microbatches;
}

struct operation_limits real_operation_limits(const struct partition *partition, int rank) {
  const struct model *model = partition->model;
  int stage = mesh_place(&partition->shards.mesh, rank).stage;
  uint64_t tokens = batch_tokens(&partition->batch);
  struct operation_limits limits = {OWNED_REGIONS * (uint64_t)PIECE_FLOATS, 0};
  if (stage == NO_STAGE)
    return limits;
  uint64_t widest =
      max_u64(partition->batch.seq_len, max_u64(model->shape.hidden, model->shape.head_dim));
  for (const struct tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count;
       tensor++) {
    if (tensor->form != FORM_MATRIX || partition_layer_stage(partition, tensor->layer) != stage)
      continue;
    uint64_t rows = real_panel_rows(tensor, tokens);
    widest = max_u64(widest, max_u64(rows, tensor->columns));
    limits.output_values = max_u64(limits.output_values, rows * tensor->columns);
  }
  limits.output_values = max_u64(limits.output_values, tokens * widest);
  limits.side = max_u64(tokens, widest);
  return limits;
}
