#include "workload/model/config_reader.h"

#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"

static const char *key_or(const char *key, const char *usual) {
  return key ? key : usual;
}

struct config_keys config_keys_of(const struct architecture *architecture) {
  struct config_keys keys = architecture->keys;
  keys.layers = key_or(keys.layers, "num_hidden_layers");
  keys.hidden = key_or(keys.hidden, "hidden_size");
  keys.heads = key_or(keys.heads, "num_attention_heads");
  keys.intermediate = key_or(keys.intermediate, "intermediate_size");
  keys.norm_eps = key_or(keys.norm_eps, "rms_norm_eps");
  keys.init_deviation = key_or(keys.init_deviation, "initializer_range");
  return keys;
}

/* The value of the first of `keys` ("a|b|c") that is present and not null. */
static const struct node *find(const struct node *map, const char *keys, struct shown *key) {
  key->text[0] = '\0';
  for (const char *at = keys; at && *at; at += *at == '|') {
    int length = (int)strcspn(at, "|");
    text_format(key->text, sizeof key->text, "%.*s", length, at);
    const struct node *node = node_get(map, key->text);
    if (node && node->kind != NODE_NULL)
      return node;
    at += length;
  }
  return NULL;
}

static void complain(struct config_reader *reader, const struct node *map, const char *keys,
                     const char *problem) {
  struct shown key;
  const struct node *node = find(map, keys, &key);
  if (!reader->failed)
    error_set(reader->error, CODE_BAD_INPUT, "%s:%d: %s: %s", reader->name,
              (node ? node : reader->config)->line, key.text, problem);
  reader->failed = true;
}

void config_require(struct config_reader *reader, bool holds, const char *keys,
                    const char *problem) {
  if (!holds)
    complain(reader, reader->config, keys, problem);
}

void config_real_lacks(struct config_reader *reader, const char *format, ...) {
  struct shape *shape = reader->shape;
  if (shape->real_lacks[0])
    return;
  TEXT_FORMAT_VARARGS(shape->real_lacks, format);
}

double config_number(struct config_reader *reader, const struct node *map, const char *keys,
                     double fallback) {
  const char *text = config_word(map, keys, NULL);
  struct error problem = {.message = "must be above 0"};
  double value = fallback;
  if (text && !(parse_number(text, &value, &problem) && value > 0))
    complain(reader, map, keys, problem.message);
  return value;
}

uint64_t config_count(struct config_reader *reader, const char *keys, uint64_t fallback,
                      uint64_t least, uint64_t most) {
  const char *text = config_word(reader->config, keys, NULL);
  struct error problem;
  uint64_t value = fallback;
  error_set(&problem, CODE_BAD_INPUT, "must be from %" PRIu64 " to %" PRIu64, least, most);
  if (!text || (parse_count(text, &value, &problem) && value >= least && value <= most))
    return value;
  complain(reader, reader->config, keys, problem.message);
  return max_u64(fallback, 1); /* the caller may divide by it */
}

uint64_t config_width(struct config_reader *reader, const char *keys, uint64_t fallback) {
  return config_count(reader, keys, fallback, 1, SHAPE_MAX_WIDTH);
}

uint64_t config_nullable(struct config_reader *reader, const char *key, uint64_t if_absent) {
  bool present = key && node_get(reader->config, key);
  return config_count(reader, key, present ? 0 : if_absent, 0, UINT32_MAX);
}

bool config_flag(struct config_reader *reader, const char *keys, bool fallback) {
  const char *text = config_word(reader->config, keys, NULL);
  bool value = fallback;
  if (text && !parse_switch(text, &value, &(struct error){0}))
    complain(reader, reader->config, keys, "must be true or false");
  return value;
}

const char *config_word(const struct node *map, const char *keys, const char *fallback) {
  struct shown key;
  const struct node *node = find(map, keys, &key);
  return node ? node->text : fallback;
}

bool config_is_set(const struct node *node) {
  return node && (node->count > 0 || (node->text[0] && strcmp(node->text, "false") != 0));
}

/* A number that may be in `details` or, failing that, at the top level. */
static double rope_number(struct config_reader *reader, const struct node *details, const char *key,
                          double fallback) {
  return config_number(reader, details, key, config_number(reader, reader->config, key, fallback));
}

/* Llama 3's scaling. An original context at the top level wins over the one in `details`. */
static void read_llama3_scaling(struct config_reader *reader, const struct node *details,
                                const char *details_key) {
  static const char key[] = "original_max_position_embeddings";
  struct rope *rope = &reader->shape->rope;
  rope->low_factor = config_number(reader, details, "low_freq_factor", 1);
  rope->high_factor = config_number(reader, details, "high_freq_factor", 4);
  double usual = reader->shape->architecture->context;
  double context =
      config_number(reader, reader->config, "max_position_embeddings", usual > 0 ? usual : 2048);
  context = config_number(reader, details, key, context);
  rope->original_context = config_number(reader, reader->config, key, context);
  config_require(reader, rope->high_factor >= rope->low_factor, details_key,
                 "high_freq_factor must not be below low_freq_factor");
  if (rope->high_factor == rope->low_factor) /* as in Llama 4 Scout */
    config_real_lacks(reader, "a high_freq_factor equal to low_freq_factor");
}

static const char *rope_details_key(const struct config_reader *reader) {
  bool has_old_key = config_is_set(node_get(reader->config, "rope_scaling"));
  return has_old_key ? "rope_scaling" : "rope_parameters";
}

double config_rotary_share(struct config_reader *reader, const char *key, double fallback) {
  const struct node *details = node_get(reader->config, rope_details_key(reader));
  const char *text =
      config_word(details, "partial_rotary_factor", config_word(reader->config, key, NULL));
  double share = fallback;
  bool valid =
      !text || (parse_number(text, &share, &(struct error){0}) && share >= 0 && share <= 1);
  config_require(reader, valid, key, "must be from 0 to 1");
  return valid ? share : fallback;
}

void config_read_rope(struct config_reader *reader) {
  struct rope *rope = &reader->shape->rope;
  const char *key = rope_details_key(reader);
  const struct node *details = node_get(reader->config, key);
  bool flat = !config_is_set(details) || details->kind == NODE_MAP;
  for (size_t i = 0; flat && details && i < details->count; i++)
    flat = details->entries[i].value->kind != NODE_MAP;
  if (!flat)
    config_real_lacks(reader, "%s in any form but one flat map", key);

  const char *type = config_word(details, "rope_type|type", "default");
  bool is_llama3 = strcmp(type, "llama3") == 0;
  rope->base = rope_number(reader, details, "rope_theta", 1e4);
  rope->factor = 1;
  if (is_llama3 || strcmp(type, "linear") == 0) {
    rope->factor = config_number(reader, details, "factor", 1);
    if (!config_is_set(node_get(details, "factor")))
      config_real_lacks(reader, "%s with no factor", key);
  } else if (strcmp(type, "default") != 0) {
    config_real_lacks(reader, "%s of type %.40s", key, type);
  }
  if (is_llama3)
    read_llama3_scaling(reader, details, key);
  if (rope_number(reader, details, "partial_rotary_factor", 1) != 1)
    config_real_lacks(reader, "partial_rotary_factor");
  if (reader->shape->head_dim % 2 != 0)
    config_real_lacks(reader, "RoPE over an odd head_dim");
}

/* A negative id counts from the end of the vocabulary, as in PyTorch's Embedding. */
void config_read_pad_token(struct config_reader *reader) {
  struct shape *shape = reader->shape;
  const char *text = config_word(reader->config, "pad_token_id", NULL);
  if (!text)
    return;
  bool negative = text[0] == '-';
  uint64_t magnitude = 0;
  struct error ignored;
  if (!parse_count(text + negative, &magnitude, &ignored) ||
      (negative && magnitude > shape->vocabulary))
    config_real_lacks(reader, "a pad_token_id that is not one row of the embedding");
  else
    shape->pad_token = (int64_t)(negative ? shape->vocabulary - magnitude : magnitude);
}
