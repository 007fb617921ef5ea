/* Falcon. Its attention and its MLP usually run in parallel: both read the layer's input, through
 * one norm or through a norm each. Most sizes of it share one key and value head among all heads.
 */
#include "workload/model/architectures/registry.h"
#include "workload/model/config_reader.h"
#include "workload/model/layers/layer_kinds.h"

static void add_layer_with_one_norm(struct builder *builder) {
  int normed = builder_norm(builder, "input_layernorm");
  layer_add_attention(builder, normed);
  layer_add_mlp(builder, normed);
}

static void add_layer_with_two_norms(struct builder *builder) {
  int attention_input = builder_norm(builder, "ln_attn");
  int mlp_input = builder_norm(builder, "ln_mlp");
  layer_add_attention(builder, attention_input);
  layer_add_mlp(builder, mlp_input);
}

static void read_falcon(struct config_reader *reader) {
  struct shape *shape = reader->shape;
  bool new_decoder = config_flag(reader, "new_decoder_architecture", false);
  uint64_t norms = config_count(reader, "num_ln_in_parallel_attn", new_decoder ? 2 : 1, 1, 2);
  if (config_flag(reader, "parallel_attn", true))
    shape->add_layer = norms == 2 ? add_layer_with_two_norms : add_layer_with_one_norm;
  if (new_decoder)
    shape->kv_heads = config_width(reader, "num_kv_heads", shape->heads);
  else if (config_flag(reader, "multi_query", true))
    shape->kv_heads = 1;
  config_require(reader, shape->heads % shape->kv_heads == 0, "num_kv_heads",
                 "must divide num_attention_heads");
  shape->qkv_bias = shape->out_bias = shape->mlp_bias = config_flag(reader, "bias", false);
}

static const struct module_names falcon_names = {.tokens = "transformer.word_embeddings",
                                                 .layers = "transformer.h",
                                                 .final_norm = "transformer.ln_f",
                                                 .head = "lm_head",
                                                 .attention_norm = "input_layernorm",
                                                 .qkv = "self_attention.query_key_value",
                                                 .attention_out = "self_attention.dense",
                                                 .mlp_norm = "post_attention_layernorm",
                                                 .mlp = "mlp",
                                                 .up = "dense_h_to_4h",
                                                 .down = "dense_4h_to_h",
                                                 .layer_norm = true};

ARCHITECTURE(
    falcon, falcon_names, read_falcon, .sizes = {32, 4544, 0, 71, 0, 0, 65024}, .norm_eps = 1e-5,
    .tied = true,
    .real_lacks = "Falcon's parallel attention, exact GELU and interleaved query_key_value",
    .keys = {.hidden = "n_embed|hidden_size",
             .intermediate = "ffn_hidden_size",
             .norm_eps = "layer_norm_epsilon",
             .dropout = {"attention_dropout", "hidden_dropout"},
             .no_head_keys = true});
