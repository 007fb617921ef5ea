#include "tests/support/meshes.h"

#include "tests/support/jobs.h"

#define SIZES                                                                                      \
  "\"num_hidden_layers\": 4, \"hidden_size\": 16, \"num_attention_heads\": 4, \"vocab_size\": 83"

static const struct {
  const char *config;
  bool has_experts, runs_real;
} models[] = {
    {"\"model_type\": \"llama\", \"intermediate_size\": 24", false, true},
    {"\"model_type\": \"llama\", \"intermediate_size\": 40, \"tie_word_embeddings\": true, "
     "\"attention_bias\": true, \"mlp_bias\": true",
     false, true},
    {"\"model_type\": \"gpt2\", \"n_positions\": 16, \"attn_pdrop\": 0", false, true},
    {"\"model_type\": \"qwen3\", \"intermediate_size\": 24, \"num_key_value_heads\": 4, "
     "\"head_dim\": 8",
     false, false},
    {"\"model_type\": \"gemma2\", \"intermediate_size\": 24, \"num_key_value_heads\": 4, "
     "\"head_dim\": 8",
     false, false},
    {"\"model_type\": \"opt\", \"ffn_dim\": 24, \"word_embed_proj_dim\": 8, "
     "\"do_layer_norm_before\": false",
     false, false},
    {"\"model_type\": \"mixtral\", \"intermediate_size\": 24, \"num_key_value_heads\": 4, "
     "\"num_local_experts\": 4",
     true, false},
    {"\"model_type\": \"qwen3_next\", \"num_key_value_heads\": 4, \"head_dim\": 8, "
     "\"num_experts\": 4, "
     "\"num_experts_per_tok\": 2, \"moe_intermediate_size\": 8, "
     "\"shared_expert_intermediate_size\": 8, "
     "\"linear_key_head_dim\": 4, \"linear_value_head_dim\": 4, \"linear_num_key_heads\": 4, "
     "\"linear_num_value_heads\": 4, \"tie_word_embeddings\": true",
     true, false},
    {"\"model_type\": \"deepseek_v3\", \"intermediate_size\": 24, \"num_key_value_heads\": 4, "
     "\"n_routed_experts\": 4, "
     "\"num_experts_per_tok\": 2, \"moe_intermediate_size\": 8, \"first_k_dense_replace\": 1, "
     "\"q_lora_rank\": 8, "
     "\"kv_lora_rank\": 8, \"qk_rope_head_dim\": 2, \"qk_nope_head_dim\": 4, \"v_head_dim\": 4",
     true, false},
};

#define ADD(job, ...) text_append((job)->keys, sizeof(job)->keys, __VA_ARGS__)

/* The sizes of the axes. */
struct axes {
  int tensor, context, expert, stages, replicas;
  bool sequence;
};

static struct axes draw_axes(struct random *random, bool has_experts, bool is_real) {
  enum { MOST_RANKS = 12 };
  struct axes axes = {0};
  do {
    axes.tensor = 1 << between(random, 0, 2);
    axes.context = is_real ? 1 : between(random, 1, 2);
    axes.stages = between(random, 1, 3);
    axes.replicas = between(random, 1, 4);
  } while (axes.tensor * axes.context * axes.stages * axes.replicas > MOST_RANKS);
  axes.sequence = !is_real && axes.tensor > 1 && between(random, 0, 1);
  axes.expert = has_experts ? 1 << between(random, 0, 2) : 1;
  while (axes.replicas * axes.context % axes.expert != 0)
    axes.expert /= 2;
  return axes;
}

static void add_sharding(struct random *random, struct mesh_job *job, struct axes axes, int zero) {
  int copies = axes.replicas * axes.context;
  int group = axes.expert * between(random, 1, copies / axes.expert);
  ADD(job, " sharding.zero=%d", zero);
  if (zero > 0 && copies % group == 0)
    ADD(job, " sharding.group=%d", group);
}

struct mesh_job draw_mesh_job(struct random *random, bool may_be_real) {
  static const char *const frameworks[] = {"native", "pytorch", "megatron"};
  static const char *const blocks[] = {"768B", "5KiB", "256KiB"};
  char config[640];
  size_t model = random_below(random, COUNT_OF(models));
  text_format(config, sizeof config, "{" SIZES ", %s}", models[model].config);
  write_text("model.json", config);

  bool is_real = may_be_real && models[model].runs_real && between(random, 0, 1);
  int framework = is_real ? 0 : between(random, 0, 2);
  int zero = between(random, 0, 3);
  bool bf16 = between(random, 0, 1);
  struct axes axes = draw_axes(random, models[model].has_experts, is_real);
  struct mesh_job job = {.ranks = axes.tensor * axes.context * axes.stages * axes.replicas,
                         .has_experts = models[model].has_experts,
                         .has_weights = framework != 1 || zero < 2 || bf16 ||
                                        axes.replicas * axes.context > 1};
  ADD(&job,
      "model=model.json steps=%d dram.row_model=off memory.bind=off compute=%s framework=%s "
      "precision=%s",
      MESH_STEPS, is_real ? "real" : "stream", frameworks[framework], bf16 ? "bf16" : "fp32");
  ADD(&job,
      " parallel.tensor=%d parallel.context=%d parallel.expert=%d parallel.sequence=%s "
      "pipeline.stages=%d",
      axes.tensor, axes.context, axes.expert, axes.sequence ? "on" : "off", axes.stages);
  add_sharding(random, &job, axes, zero);
  /* A draw to a statement, since the order in which arguments are evaluated is not fixed. */
  ADD(&job, " seed=%d", between(random, 1, 1000000));
  ADD(&job, " batch.seq_len=%d", 8 * between(random, 1, 2));
  ADD(&job, " batch.micro_size=%d", between(random, 1, 3));
  ADD(&job, " batch.microbatches=%d", between(random, 1, 3));
  ADD(&job, " cache.block_size=%s", PICK(random, blocks));
  int schedule = between(random, 0, 3);
  if (schedule == 1)
    ADD(&job, " pipeline.schedule=gpipe");
  if (schedule == 2 && axes.stages < 3)
    ADD(&job, " pipeline.schedule=interleaved pipeline.chunks=2");
  if (schedule == 3 && framework == 0 && zero < 2)
    ADD(&job, " pipeline.schedule=zb-h1");
  return job;
}
