#include "workload/model/config_settings.h"

#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"

enum { MAX_EXPERTS = 1 << 16, MAX_SHARED_EXPERTS = 64 };

static bool read_flag(struct config_reader *reader, struct flag_setting setting) {
  if (setting.key && setting.key[0] == '!')
    return !config_flag(reader, setting.key + 1, !setting.fallback);
  return config_flag(reader, setting.key, setting.fallback);
}

static uint64_t read_count(struct config_reader *reader, struct count_setting setting,
                           uint64_t least, uint64_t most) {
  return config_count(reader, setting.key, setting.fallback, least, most);
}

static uint64_t read_width(struct config_reader *reader, struct count_setting setting) {
  return config_width(reader, setting.key, setting.fallback);
}

/* NULL if the architecture has no such key, or the config has no list under it. */
static const struct node *find_list(struct config_reader *reader, const char *key) {
  const struct node *node = key ? node_get(reader->config, key) : NULL;
  if (node && node->kind == NODE_LIST)
    return node;
  config_require(reader, !config_is_set(node), key, "must be a list");
  return NULL;
}

/* Reads a list of layer numbers, and gives each of those layers the `listing`. */
static void read_layer_numbers(struct config_reader *reader, const char *key, enum listing listing,
                               struct layer_set *set) {
  const struct node *list = find_list(reader, key);
  for (size_t i = 0; list && i < list->count; i++) {
    uint64_t layer = 0;
    struct error ignored;
    if (parse_count(list->entries[i].value->text, &layer, &ignored) && layer < SHAPE_MAX_LISTED)
      set->listed[layer] = (uint8_t)listing;
    else
      config_require(reader, false, key, "must list layer numbers below 1024");
  }
}

/* Reads a list that has a word for each layer: `in` for those in the set, and `out` for others. */
static void read_layer_words(struct config_reader *reader, const char *key, const char *in,
                             const char *out, struct layer_set *set) {
  const struct node *list = find_list(reader, key);
  char problem[80];
  text_format(problem, sizeof problem, "must list at most 1024 layers, each as %s or %s", in, out);
  for (size_t layer = 0; list && layer < list->count; layer++) {
    const char *word = list->entries[layer].value->text;
    bool is_in = strcmp(word, in) == 0;
    if (layer < SHAPE_MAX_LISTED && (is_in || strcmp(word, out) == 0))
      set->listed[layer] = is_in ? LISTING_IN : LISTING_OUT;
    else
      config_require(reader, false, key, problem);
  }
}

/* `real` has SiLU for an MLP with a gate, and GELU's tanh approximation for one without. */
static void read_activation(struct config_reader *reader) {
  static const char *const silus[] = {"silu", "swish", NULL};
  static const char *const tanh_gelus[] = {"gelu_new", "gelu_pytorch_tanh", "gelu_fast", NULL};
  static const char *const unfused_gelus[] = {"gelu_new", "gelu_fast", "gelu_accurate",
                                              "gelu_python", NULL};
  const struct architecture *row = reader->shape->architecture;
  struct word_setting setting =
      row->activation.fallback ? row->activation : (struct word_setting){"hidden_act", "silu"};
  const char *name = config_word(reader->config, setting.key, setting.fallback);
  reader->shape->unfused_gelu = text_find(unfused_gelus, name) >= 0;
  if (setting.key && text_find(row->names->gate ? silus : tanh_gelus, name) < 0)
    config_real_lacks(reader, "%s %.40s", setting.key, name);
}

static void read_layout(struct config_reader *reader, const struct layout_settings *row) {
  struct shape *shape = reader->shape;
  shape->parallel_norms = read_flag(reader, row->parallel) ? 1 : 0;
  shape->norm_after_add = read_flag(reader, row->norm_after_add);
  shape->unweighted_norms = read_flag(reader, row->unweighted_norms);
  /* With norm_after_add, the last layer has already ended in a norm. */
  shape->final_norm = !read_flag(reader, row->no_final_norm) && !shape->norm_after_add;
  uint64_t embedding_width = read_width(reader, row->embedding_width);
  shape->embedding_width = embedding_width == shape->hidden ? 0 : embedding_width;
}

static uint64_t read_rotary_dim(struct config_reader *reader, const struct position_settings *row) {
  uint64_t head_dim = reader->shape->head_dim;
  if (reader->shape->positions || read_flag(reader, row->alibi))
    return 0;
  if (row->rotary_share.key) {
    double share = config_rotary_share(reader, row->rotary_share.key, row->rotary_share.fallback);
    return (uint64_t)(share * (double)head_dim);
  }
  uint64_t columns = config_nullable(reader, row->rotary_dim.key, row->rotary_dim.fallback);
  return columns ? min_u64(columns, head_dim) : head_dim;
}

static void read_positions(struct config_reader *reader, const struct position_settings *row) {
  struct shape *shape = reader->shape;
  shape->positions = read_width(reader, row->learned) + row->learned_offset;
  shape->rotary_dim = read_rotary_dim(reader, row);
  shape->unrotated_layers.every = read_width(reader, row->unrotated_every);
  read_layer_words(reader, row->rotated_layers, "0", "1", &shape->unrotated_layers);
}

static void read_latent(struct config_reader *reader, const struct latent_settings *row) {
  struct latent_attention *latent = &reader->shape->latent;
  latent->q_rank = config_nullable(reader, row->q_rank.key, row->q_rank.fallback);
  latent->kv_rank = read_width(reader, row->kv_rank);
  latent->rope_dim = read_width(reader, row->rope_dim);
  latent->value_dim = read_width(reader, row->value_dim);
  reader->shape->head_dim = read_width(reader, row->unrotated_dim) + latent->rope_dim;
}

static void read_linear(struct config_reader *reader, const struct linear_attention_settings *row) {
  struct linear_attention *linear = &reader->shape->linear;
  linear->key_heads = read_width(reader, row->key_heads);
  linear->value_heads = read_width(reader, row->value_heads);
  linear->key_dim = read_width(reader, row->key_dim);
  linear->value_dim = read_width(reader, row->value_dim);
  linear->kernel = read_width(reader, row->kernel);
  linear->full_layers.every = read_width(reader, row->full_every);
  read_layer_words(reader, row->layer_types, "full_attention", "linear_attention",
                   &linear->full_layers);
  config_require(reader, linear->value_heads % linear->key_heads == 0, row->key_heads.key,
                 "must divide the number of value heads");
  uint64_t widest =
      max_u64(linear->key_heads * linear->key_dim, linear->value_heads * linear->value_dim);
  config_require(reader, widest <= SHAPE_MAX_WIDTH, row->value_heads.key,
                 "the keys and the values must each have at most 4194304 columns");
}

static void read_expert_layers(struct config_reader *reader, const struct expert_settings *row) {
  struct layer_set *layers = &reader->shape->experts.layers;
  layers->first = read_count(reader, row->first_layer, 0, SHAPE_MAX_LAYERS);
  layers->every = row->every.key ? read_width(reader, row->every) : 1;
  if (find_list(reader, row->sparse_layers))
    memset(layers->listed, LISTING_OUT, min_u64(reader->shape->layers, SHAPE_MAX_LISTED));
  read_layer_numbers(reader, row->sparse_layers, LISTING_IN, layers);
  read_layer_numbers(reader, row->dense_layers, LISTING_OUT, layers);
}

static void read_experts(struct config_reader *reader, const struct expert_settings *row) {
  struct experts *experts = &reader->shape->experts;
  /* The architectures that can list dense layers also take 0 experts to mean that all are dense. */
  experts->count = read_count(reader, row->count, row->dense_layers ? 0 : 1, MAX_EXPERTS);
  experts->per_token = min_u64(experts->count, read_width(reader, row->per_token));
  experts->intermediate = read_width(reader, row->intermediate);
  experts->shared = read_count(reader, row->shared, 0, MAX_SHARED_EXPERTS);
  experts->shared_intermediate = read_count(reader, row->shared_intermediate, 0, SHAPE_MAX_WIDTH);
  read_expert_layers(reader, row);
}

void config_read_settings(struct config_reader *reader) {
  struct shape *shape = reader->shape;
  const struct architecture *row = shape->architecture;
  shape->qkv_bias = read_flag(reader, row->bias.qkv);
  shape->out_bias = read_flag(reader, row->bias.out);
  shape->mlp_bias = read_flag(reader, row->bias.mlp);
  shape->qk_norm = read_flag(reader, row->attention.qk_norm);
  if (!row->keys.no_pad_token)
    config_read_pad_token(reader);
  read_activation(reader);
  if (!row->keys.no_rope_keys)
    config_read_rope(reader);
  read_layout(reader, &row->layout);
  read_positions(reader, &row->positions);
  if (row->latent.kv_rank.key)
    read_latent(reader, &row->latent);
  if (row->linear.key_heads.key)
    read_linear(reader, &row->linear);
  if (row->experts.count.key)
    read_experts(reader, &row->experts);
}
