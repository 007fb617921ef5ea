#include "workload/model/model.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "memory/ecc/code.h"

enum { MAX_TENSORS = 1 << 20 };
#define MAX_PARAMETERS (UINT64_C(1) << 46)

struct builder {
  struct model *model;
  const struct shape *shape;
  char prefix[48];
  uint32_t unit, expert;
  bool transposed;
  bool too_large;
};

uint64_t padded_bytes(uint64_t floats) {
  return round_up(floats * sizeof(float), GRANULE_BYTES);
}

uint64_t tensor_elements(const struct tensor *tensor) {
  return tensor->rows * tensor->columns;
}

uint64_t tensor_padded(const struct tensor *tensor, uint64_t floats) {
  return round_up(floats * sizeof(float), tensor->grain);
}

bool model_is_embedding(const struct model *model) {
  return model->shape.family == FAMILY_EMBEDDING;
}

/* Counts a tensor, and writes it down once there is an array to write it in. */
static void add(struct builder *builder, const char *name, enum part part, enum form form,
                uint64_t rows, uint64_t columns) {
  struct model *model = builder->model;
  builder->too_large |= model->tensor_count >= MAX_TENSORS || rows > MAX_PARAMETERS / columns ||
                        model->parameters > MAX_PARAMETERS;
  if (builder->too_large)
    return;
  struct tensor tensor = {.rows = rows,
                          .columns = columns,
                          .part = part,
                          .form = form,
                          .alias = part == PART_HEAD && builder->shape->tied,
                          .unit = builder->unit,
                          .expert = builder->expert,
                          .grain = GRANULE_BYTES << builder->shape->bf16,
                          .start = model->bytes};
  tensor.bytes = tensor_padded(&tensor, rows * columns);
  if (model->tensors) {
    text_format(tensor.name, sizeof tensor.name, "%s%s.%s", builder->prefix, name,
                form == FORM_BIAS || form == FORM_SHIFT ? "bias" : "weight");
    model->tensors[model->tensor_count] = tensor;
  }
  model->tensor_count++;
  model->parameters += tensor.alias ? 0 : tensor_elements(&tensor);
  model->bytes += tensor.alias ? 0 : tensor.bytes;
}

static void add_linear(struct builder *builder, const char *name, enum part part, uint64_t inputs,
                       uint64_t outputs, bool bias) {
  bool transposed = builder->transposed;
  add(builder, name, part, FORM_MATRIX, transposed ? inputs : outputs,
      transposed ? outputs : inputs);
  if (bias)
    add(builder, name, part, FORM_BIAS, 1, outputs);
}

static void add_norm(struct builder *builder, const char *name, enum part part, uint64_t width) {
  add(builder, name, part, FORM_GAIN, 1, width);
  if (!shape_is_gated(builder->shape))
    add(builder, name, part, FORM_SHIFT, 1, width);
}

/* GPT-2's layer and GPT-NeoX's have the same tensors under other names. */
static void add_gpt_layer(struct builder *builder) {
  static const char *const names[2][6] = {
      {"ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj"},
      {"input_layernorm", "attention.query_key_value", "attention.dense",
       "post_attention_layernorm", "mlp.dense_h_to_4h", "mlp.dense_4h_to_h"}};
  const struct shape *shape = builder->shape;
  const char *const *name = names[shape->family == FAMILY_GPT_NEOX];
  uint64_t hidden = shape->hidden;
  builder->transposed = shape->family == FAMILY_GPT2;
  add_norm(builder, name[0], PART_NORM1, hidden);
  add_linear(builder, name[1], PART_Q, hidden, 3 * hidden, shape->qkv_bias);
  add_linear(builder, name[2], PART_OUT, hidden, hidden, shape->out_bias);
  add_norm(builder, name[3], PART_NORM2, hidden);
  add_linear(builder, name[4], PART_UP, hidden, shape->intermediate, shape->mlp_bias);
  add_linear(builder, name[5], PART_DOWN, shape->intermediate, hidden, shape->mlp_bias);
  builder->transposed = false;
}

static void add_latent_attention(struct builder *builder) {
  const struct shape *shape = builder->shape;
  const struct latent *latent = &shape->latent;
  uint64_t queries = shape->heads * shape->head_dim;
  uint64_t keys_values = shape->heads * (shape->head_dim - latent->rope_dim + latent->value_dim);
  if (latent->q_rank) {
    add_linear(builder, "self_attn.q_a_proj", PART_OTHER, shape->hidden, latent->q_rank,
               shape->qkv_bias);
    add_norm(builder, "self_attn.q_a_layernorm", PART_OTHER, latent->q_rank);
    add_linear(builder, "self_attn.q_b_proj", PART_OTHER, latent->q_rank, queries, false);
  } else {
    add_linear(builder, "self_attn.q_proj", PART_OTHER, shape->hidden, queries, false);
  }
  add_linear(builder, "self_attn.kv_a_proj_with_mqa", PART_OTHER, shape->hidden,
             latent->kv_rank + latent->rope_dim, shape->qkv_bias);
  add_norm(builder, "self_attn.kv_a_layernorm", PART_OTHER, latent->kv_rank);
  add_linear(builder, "self_attn.kv_b_proj", PART_OTHER, latent->kv_rank, keys_values, false);
  add_linear(builder, "self_attn.o_proj", PART_OUT, shape->heads * latent->value_dim, shape->hidden,
             shape->out_bias);
}

static void add_attention(struct builder *builder) {
  const struct shape *shape = builder->shape;
  uint64_t queries = shape->heads * shape->head_dim;
  uint64_t keys = shape->kv_heads * shape->head_dim;
  if (shape->family == FAMILY_PHI3) {
    add_linear(builder, "self_attn.qkv_proj", PART_Q, shape->hidden, queries + 2 * keys, false);
  } else {
    add_linear(builder, "self_attn.q_proj", PART_Q, shape->hidden, queries, shape->qkv_bias);
    add_linear(builder, "self_attn.k_proj", PART_K, shape->hidden, keys, shape->qkv_bias);
    add_linear(builder, "self_attn.v_proj", PART_V, shape->hidden, keys, shape->qkv_bias);
  }
  if (shape->family == FAMILY_QWEN3 || shape->family == FAMILY_QWEN3_MOE) {
    add_norm(builder, "self_attn.q_norm", PART_OTHER, shape->head_dim);
    add_norm(builder, "self_attn.k_norm", PART_OTHER, shape->head_dim);
  }
  add_linear(builder, "self_attn.o_proj", PART_OUT, queries, shape->hidden, shape->out_bias);
}

static void add_gated_mlp(struct builder *builder, const char *module, uint64_t width) {
  static const char *const names[2][3] = {{"gate_proj", "up_proj", "down_proj"},
                                          {"w1", "w3", "w2"}};
  const struct shape *shape = builder->shape;
  for (enum part part = PART_GATE; part <= PART_DOWN; part++) {
    char name[48];
    text_format(name, sizeof name, "%s.%s", module,
                names[shape->family == FAMILY_MIXTRAL][part - PART_GATE]);
    bool down = part == PART_DOWN;
    add_linear(builder, name, part, down ? width : shape->hidden, down ? shape->hidden : width,
               shape->mlp_bias);
  }
}

static void add_experts(struct builder *builder) {
  const struct experts *experts = &builder->shape->experts;
  const char *module = builder->shape->family == FAMILY_MIXTRAL ? "block_sparse_moe" : "mlp";
  char name[40];
  text_format(name, sizeof name, "%s.gate", module);
  add_linear(builder, name, PART_OTHER, builder->shape->hidden, experts->count, false);
  for (uint64_t expert = 0; expert < experts->count && !builder->too_large; expert++) {
    text_format(name, sizeof name, "%s.experts.%" PRIu64, module, expert);
    builder->expert = (uint32_t)expert + 1;
    add_gated_mlp(builder, name, experts->intermediate);
  }
  builder->expert = 0;
  if (experts->shared)
    add_gated_mlp(builder, "mlp.shared_experts", experts->shared * experts->intermediate);
}

static void add_llama_layer(struct builder *builder, uint64_t layer) {
  const struct shape *shape = builder->shape;
  add_norm(builder, "input_layernorm", PART_NORM1, shape->hidden);
  if (shape->family == FAMILY_DEEPSEEK_V3)
    add_latent_attention(builder);
  else
    add_attention(builder);
  add_norm(builder, "post_attention_layernorm", PART_NORM2, shape->hidden);
  if (shape_has_experts(shape, layer)) {
    add_experts(builder);
  } else if (shape->family == FAMILY_PHI3) {
    add_linear(builder, "mlp.gate_up_proj", PART_GATE, shape->hidden, 2 * shape->intermediate,
               false);
    add_linear(builder, "mlp.down_proj", PART_DOWN, shape->intermediate, shape->hidden, false);
  } else {
    add_gated_mlp(builder, "mlp", shape->intermediate);
  }
}

static void add_all(struct builder *builder) {
  static const struct names {
    const char *tokens, *layers, *norm, *head;
  } gpt2 = {"transformer.wte", "transformer.h", "transformer.ln_f", "lm_head"},
    neox = {"gpt_neox.embed_in", "gpt_neox.layers", "gpt_neox.final_layer_norm", "embed_out"},
    llama = {"model.embed_tokens", "model.layers", "model.norm", "lm_head"};
  const struct shape *shape = builder->shape;
  struct model *model = builder->model;
  const struct names *names = shape_is_gated(shape)          ? &llama
                              : shape->family == FAMILY_GPT2 ? &gpt2
                                                             : &neox;
  model->tensor_count = model->parameters = model->bytes = 0;
  builder->unit = 0;
  add(builder, names->tokens, PART_TOKENS, FORM_TABLE, shape->vocabulary, shape->hidden);
  if (model_is_embedding(model)) {
    model->unit_starts[1] = model->unit_starts[2] = model->tensor_count;
    return;
  }
  if (shape->positions)
    add(builder, "transformer.wpe", PART_POSITIONS, FORM_TABLE, shape->positions, shape->hidden);
  for (uint64_t layer = 0; layer < shape->layers; layer++) {
    model->unit_starts[1 + layer] = model->tensor_count;
    builder->unit++;
    text_format(builder->prefix, sizeof builder->prefix, "%s.%" PRIu64 ".", names->layers, layer);
    if (shape_is_gated(shape))
      add_llama_layer(builder, layer);
    else
      add_gpt_layer(builder);
  }
  builder->prefix[0] = '\0';
  model->unit_starts[1 + shape->layers] = model->tensor_count;
  builder->unit++;
  add_norm(builder, names->norm, PART_NORM1, shape->hidden);
  add_linear(builder, names->head, PART_HEAD, shape->hidden, shape->vocabulary, false);
  model->unit_starts[model->unit_count] = model->tensor_count;
}

bool model_build(struct model *model, const struct shape *shape, struct error *error) {
  *model = (struct model){.shape = *shape, .unit_count = shape->layers + 2};
  struct builder builder = {.model = model, .shape = &model->shape};
  model->unit_starts = calloc(model->unit_count + 1, sizeof *model->unit_starts);
  if (!model->unit_starts)
    return fail_memory(error);
  add_all(&builder);
  if (builder.too_large)
    return fail_input(error,
                      "the model is too large: the limits are 2^20 tensors and 2^46 parameters");
  model->tensors = calloc(model->tensor_count + 1, sizeof *model->tensors);
  if (!model->tensors)
    return fail_memory(error);
  add_all(&builder);
  return true;
}

void model_free(struct model *model) {
  free(model->tensors);
  free(model->unit_starts);
  *model = (struct model){0};
}

const char *tensor_short_name(const struct tensor *tensor) {
  return tensor->part == PART_HEAD ? tensor->name : strchr(tensor->name, '.') + 1;
}

const struct tensor *model_find(const struct model *model, const char *name) {
  for (uint64_t i = 0; i < model->tensor_count; i++) {
    const struct tensor *tensor = &model->tensors[i];
    if (strcmp(tensor->name, name) == 0 || strcmp(tensor_short_name(tensor), name) == 0)
      return tensor->alias ? model->tensors : tensor;
  }
  return NULL;
}

const struct tensor *model_part(const struct model *model, uint64_t unit, enum part part,
                                enum form form) {
  for (uint64_t i = model->unit_starts[unit]; i < model->unit_starts[unit + 1]; i++)
    if (model->tensors[i].part == part && model->tensors[i].form == form)
      return &model->tensors[i];
  return NULL;
}

/* A layer keeps its input, queries, keys, values, attention output, the stream after attention, and
 * the MLP's pre-activations. Norms and attention weights are computed again, as fused attention
 * kernels do. The head keeps its input and the gradient of the logits. */
uint64_t model_saved_floats(const struct model *model, uint64_t unit) {
  const struct shape *shape = &model->shape;
  const struct experts *experts = &shape->experts;
  if (unit == 0 || model_is_embedding(model))
    return 0;
  if (unit == model->unit_count - 1)
    return shape->hidden + shape->vocabulary;
  uint64_t value_dim = shape->latent.kv_rank ? shape->latent.value_dim : shape->head_dim;
  uint64_t attention = (shape->heads + shape->kv_heads) * (shape->head_dim + value_dim) +
                       shape->latent.q_rank + shape->latent.kv_rank;
  uint64_t mlp = (shape_is_gated(shape) ? 2 : 1) * shape->intermediate;
  if (shape_has_experts(shape, unit - 1))
    mlp = experts->count + 2 * (experts->per_token + experts->shared) * experts->intermediate;
  return 2 * shape->hidden + attention + mlp;
}

/* Each matrix needs its input and its output's gradient. Against what was saved, that is two more
 * gradients of the stream and the MLP's activations. The embedding needs its output's gradient. */
uint64_t model_deferred_floats(const struct model *model, uint64_t unit) {
  const struct shape *shape = &model->shape;
  const struct experts *experts = &shape->experts;
  if (unit == 0)
    return shape->hidden;
  if (unit == model->unit_count - 1)
    return model_saved_floats(model, unit);
  return model_saved_floats(model, unit) + 2 * shape->hidden +
         (shape_has_experts(shape, unit - 1)
              ? (experts->per_token + experts->shared) * experts->intermediate
              : shape->intermediate);
}
