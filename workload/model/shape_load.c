/* shape_load(): finds a Hugging Face config.json, picks its architecture, and reads the keys that
 * all transformers have. config_settings.c reads the rest. */
#include <string.h>

#include "base/builtin_files.h"
#include "base/files.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "workload/model/architectures/registry.h"
#include "workload/model/config_settings.h"
#include "workload/model/layers/layer_kinds.h"

#define ARCHITECTURE_ENTRY(name) &architecture_##name,
static const struct architecture *const architectures[] = {ARCHITECTURE_LIST(ARCHITECTURE_ENTRY)};

static const struct architecture *find_wrapped(const struct node *type) {
  for (size_t i = 0; type && i < COUNT_OF(architectures); i++)
    if (architectures[i]->wrapper_type && strcmp(architectures[i]->wrapper_type, type->text) == 0)
      return architectures[i];
  return NULL;
}

/* A wrapper that always holds the same architecture need not name it in its text_config. */
static bool choose_architecture(struct config_reader *reader, const struct node *outer) {
  const struct node *type = node_get(reader->config, "model_type");
  reader->shape->architecture = find_wrapped(type ? type : node_get(outer, "model_type"));
  if (reader->shape->architecture)
    return true;
  const char *names[COUNT_OF(architectures) + 1] = {0};
  char known[400] = "";
  for (size_t i = 0; i < COUNT_OF(architectures); i++)
    names[i] = architectures[i]->model_type;
  text_append_list(known, sizeof known, names);
  if (!type)
    return fail_input(reader->error,
                      "%s has no model_type; it must be a Hugging Face config.json "
                      "of one of these: %s",
                      reader->name, known);
  int index = text_find(names, type->text);
  if (index < 0)
    return fail_input(reader->error, "%s:%d: model_type '%.60s' is not supported; these are: %s",
                      reader->name, type->line, type->text, known);
  reader->shape->architecture = architectures[index];
  return true;
}

static uint64_t size_or(uint64_t size, uint64_t derived) {
  return size ? size : derived;
}

static void read_sizes(struct config_reader *reader) {
  struct shape *shape = reader->shape;
  const struct default_sizes *usual = &shape->architecture->sizes;
  struct config_keys keys = config_keys_of(shape->architecture);
  shape->layers = config_count(reader, keys.layers, usual->layers, 1, SHAPE_MAX_LAYERS);
  shape->hidden = config_width(reader, keys.hidden, usual->hidden);
  shape->heads = config_width(reader, keys.heads, usual->heads);
  shape->vocabulary = config_width(reader, "vocab_size", usual->vocabulary);
  shape->intermediate =
      config_width(reader, keys.intermediate, size_or(usual->intermediate, 4 * shape->hidden));
  shape->kv_heads = shape->heads;
  shape->head_dim = shape->hidden / shape->heads;
  if (keys.no_head_keys) {
    config_require(reader, shape->hidden % shape->heads == 0, keys.heads,
                   "must divide the hidden size");
  } else {
    shape->kv_heads =
        size_or(config_nullable(reader, "num_key_value_heads", usual->kv_heads), shape->heads);
    shape->head_dim = config_width(reader, "head_dim", size_or(usual->head_dim, shape->head_dim));
  }
  config_require(reader, shape->head_dim > 0, keys.heads, "is larger than the hidden size");
  config_require(reader, shape->heads % shape->kv_heads == 0, "num_key_value_heads",
                 "must divide num_attention_heads");
}

static void read_dropout(struct config_reader *reader) {
  static const char *const usual_keys[] = {"attention_dropout", NULL};
  struct shape *shape = reader->shape;
  const char *const *own_keys = shape->architecture->keys.dropout;
  for (const char *const *key = own_keys[0] ? own_keys : usual_keys; *key; key++) {
    double rate = 0;
    if (parse_number(config_word(reader->config, *key, "0"), &rate, &(struct error){0}) && rate > 0)
      text_append(shape->dropout_keys, sizeof shape->dropout_keys, "%s%s",
                  shape->dropout_keys[0] ? ", " : "", *key);
  }
}

/* Keys that `transformers` acts on in every architecture, at either level of a nested config. */
static void read_general_keys(struct config_reader *reader) {
  config_require(reader, !config_is_set(node_get(reader->config, "per_layer_config")),
                 "per_layer_config", "layers with settings of their own are not supported");
  if (!config_flag(reader, "is_causal", true))
    config_real_lacks(reader, "is_causal false");
  if (config_is_set(node_get(reader->config, "quantization_config")))
    config_real_lacks(reader, "quantization_config");
}

static void read_transformer(struct config_reader *reader, struct config_reader *outer) {
  struct shape *shape = reader->shape;
  struct config_keys keys = config_keys_of(shape->architecture);
  read_sizes(reader);
  read_general_keys(reader);
  read_general_keys(outer);
  read_dropout(reader);
  /* A wrapper such as LLaVA has its own tie_word_embeddings, and is tied if either level says so.
   */
  bool outer_tied = config_flag(outer, "tie_word_embeddings", shape->architecture->tied);
  shape->tied = config_flag(reader, "tie_word_embeddings", outer_tied) ||
                config_flag(outer, "tie_word_embeddings", false);
  shape->norm_eps =
      config_number(reader, reader->config, keys.norm_eps, shape->architecture->norm_eps);
  shape->init_deviation = config_number(reader, reader->config, keys.init_deviation, 0.02);
  config_require(reader, shape->init_deviation <= 100, keys.init_deviation, "must be at most 100");
  config_read_settings(reader);
}

static bool read_shape(struct shape *shape, const char *name, const struct node *config,
                       struct error *error) {
  const struct node *text = node_get(config, "text_config");
  struct config_reader outer = {.name = name, .config = config, .shape = shape, .error = error};
  struct config_reader reader = outer;
  reader.nested = text && text->kind == NODE_MAP;
  if (reader.nested)
    reader.config = text;
  *shape = (struct shape){.add_layer = layer_add_decoder, .pad_token = -1};
  if (!choose_architecture(&reader, config))
    return false;
  if (shape->architecture->real_lacks)
    config_real_lacks(&reader, "%s", shape->architecture->real_lacks);
  if (!shape_is_embedding(shape))
    read_transformer(&reader, &outer);
  if (shape->architecture->read_config)
    shape->architecture->read_config(&reader);
  config_require(&reader, shape->heads * shape->head_dim <= SHAPE_MAX_WIDTH, "num_attention_heads",
                 "times head_dim must be at most 4194304");
  return !reader.failed && !outer.failed;
}

static bool refuse_unknown(const char *source, struct error *error) {
  char presets[400] = "";
  struct suggestion suggestion = {.word = source};
  for (const struct builtin_file *preset = builtin_models; preset->name; preset++)
    suggestion_consider(&suggestion, preset->name);
  if (suggestion.best)
    return fail_input(error, "'%s' is neither a file nor a preset; did you mean %s?", source,
                      suggestion.best);
  builtin_append_names(presets, sizeof presets, builtin_models);
  return fail_input(error,
                    "'%s' is neither a file nor a preset; give a config.json, its folder, "
                    "or one of: %s",
                    source, presets);
}

struct path shape_config_file(const char *source) {
  if (builtin_find(builtin_models, source))
    return (struct path){""};
  return path_is_folder(source) ? path_join(source, "config.json") : path_join("", source);
}

bool shape_load(struct shape *shape, const char *source, struct error *error) {
  const struct builtin_file *preset = builtin_find(builtin_models, source);
  if (!preset && !path_exists(source))
    return refuse_unknown(source, error);
  struct path file = shape_config_file(source);
  struct document document;
  bool ok = preset ? document_parse(&document, source, preset->text, strlen(preset->text), error)
                   : document_read(&document, file.text, error);
  ok = ok && read_shape(shape, preset ? source : file.text, document.root, error);
  document_free(&document);
  return ok;
}
