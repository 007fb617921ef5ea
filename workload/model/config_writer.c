#include "workload/model/config_writer.h"

#include <stdlib.h>
#include <string.h>

#include "base/builtin_files.h"
#include "base/invariant.h"
#include "base/json_util.h"
#include "base/units.h"
#include "workload/model/config_reader.h"

/* A document's scalars have no types, so one that is spelt as a number or a flag becomes one. */
static json_t *node_to_json(const struct node *node) {
  if (node->kind == NODE_NULL)
    return json_null();
  if (node->kind == NODE_SCALAR) {
    json_t *value = json_loads(node->text, JSON_DECODE_ANY, NULL);
    return value ? value : json_string(node->text);
  }
  json_t *container = node->kind == NODE_MAP ? json_object() : json_array();
  for (const struct entry *entry = node->entries; entry < node->entries + node->count; entry++) {
    if (entry->key)
      json_object_set_new(container, entry->key, node_to_json(entry->value));
    else
      json_array_append_new(container, node_to_json(entry->value));
  }
  return container;
}

/* shape_load() also takes files that are not strict JSON, such as one with a trailing comma. */
static json_t *read_source(const char *source, struct error *error) {
  const struct builtin_file *preset = builtin_find(builtin_models, source);
  struct path file = shape_config_file(source);
  json_t *config = preset ? json_loads(preset->text, 0, NULL) : json_load_file(file.text, 0, NULL);
  if (config)
    return config;
  struct document document;
  if (document_read(&document, file.text, error))
    config = node_to_json(document.root);
  document_free(&document);
  return config;
}

/* Sets whichever of the spellings "a|b|c" the config has, or the last if it has none. */
static void set_size(json_t *config, const char *keys, uint64_t size) {
  bool is_set = false;
  for (const char *at = keys; *at; at += *at == '|') {
    struct shown key;
    int length = (int)strcspn(at, "|");
    text_format(key.text, sizeof key.text, "%.*s", length, at);
    at += length;
    if (json_object_get(config, key.text) || (!*at && !is_set)) {
      json_object_set_new(config, key.text, json_count(size));
      is_set = true;
    }
  }
}

static void set_sizes(json_t *config, const struct shape *shape) {
  struct config_keys keys = config_keys_of(shape->architecture);
  set_size(config, keys.layers, shape->layers);
  set_size(config, keys.hidden, shape->hidden);
  set_size(config, keys.heads, shape->heads);
  set_size(config, keys.intermediate, shape->intermediate);
  if (!keys.no_head_keys) {
    set_size(config, "num_key_value_heads", shape->kv_heads);
    set_size(config, "head_dim", shape->head_dim);
  }
}

/* `transformers` wants an entry for each layer, and under `real` all layers are of one kind. */
static void resize_layer_types(json_t *config, uint64_t layers) {
  json_t *first = json_array_get(json_object_get(config, "layer_types"), 0);
  if (!first)
    return;
  json_t *types = json_array();
  for (uint64_t layer = 0; layer < layers; layer++)
    json_array_append(types, first);
  json_object_set_new(config, "layer_types", types);
}

static void describe_weights(json_t *config, const struct shape *shape) {
  INVARIANT(shape->architecture->model_class);
  json_put(config, "architectures", json_pack("[s]", shape->architecture->model_class));
  json_put(config, "tie_word_embeddings", json_boolean(shape->tied));
  /* `transformers` would round the weights to the source's type. It has had two names for it. */
  json_put(config, "dtype", json_string("float32"));
  json_put(config, "torch_dtype", json_string("float32"));
  /* These name files of the source's folder: its weights, and code of its own. */
  json_object_del(config, "transformers_weights");
  json_object_del(config, "auto_map");
}

/* Numbers get 17 digits only if the usual 15 would change one of them. */
static size_t exact_style(const json_t *config) {
  char *text = json_dumps(config, JSON_STYLE);
  json_t *read_back = json_loads(text, 0, NULL);
  bool is_exact = json_equal(config, read_back);
  json_decref(read_back);
  free(text);
  return JSON_INDENT(2) | (is_exact ? JSON_STYLE : 0);
}

bool config_write(const char *file, const struct shape *shape, const char *source,
                  struct error *error) {
  json_t *outer = read_source(source, error);
  if (!outer)
    return false;
  json_t *nested = json_object_get(outer, "text_config");
  json_t *config = json_is_object(nested) ? nested : outer;
  set_sizes(config, shape);
  resize_layer_types(config, shape->layers);
  describe_weights(config, shape);

  struct atomic_file out;
  bool ok = atomic_file_open(&out, file, false, error);
  if (ok) {
    json_dumpf(config, out.out, exact_style(config));
    fputc('\n', out.out);
    ok = atomic_file_commit(&out, true, error);
  }
  json_decref(outer);
  return ok;
}
