#include "workload/model/safetensors.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/heap.h"
#include "base/json_util.h"
#include "base/numbers.h"
#include "base/text.h"
#include "workload/model/config_reader.h"
#include "workload/model/safetensors_header.h"

enum { MAX_HEADER_BYTES = 100000000 }; /* the format's own limit */
enum { COMPARED_FLOATS = 1 << 13 };

enum stored_type { STORED_F32, STORED_F16, STORED_BF16 };
static const char *const type_names[] = {"F32", "F16", "BF16", NULL};

struct safetensors_shard {
  struct path path;
  int fd;
  uint64_t bytes;
  uint64_t data_start; /* where its JSON header ends */
};

struct stored_tensor {
  enum stored_type type;
  size_t shard;
  uint64_t offset; /* 0 if no shard has it */
};

static uint64_t type_bytes(enum stored_type type) {
  return type == STORED_F32 ? 4 : 2;
}

static bool read_header(struct safetensors_shard *shard, json_t **header, struct error *error) {
  const char *name = shard->path.text;
  uint64_t length = 0;
  if (!file_open(name, &shard->fd, &shard->bytes, error) ||
      !file_read_at(shard->fd, name, 0, &length, sizeof length, error))
    return false;
  if (length > MAX_HEADER_BYTES)
    return fail_input(error, "%s is not a safetensors file", name);
  shard->data_start = sizeof length + length;
  if (shard->data_start > shard->bytes)
    return fail_input(error, "%s is truncated inside its header; copy it again", name);
  char *text = heap_malloc(length + 1);
  bool ok = file_read_at(shard->fd, name, sizeof length, text, length, error);
  *header = ok ? json_loadb(text, length, JSON_REJECT_DUPLICATES, NULL) : NULL;
  free(text);
  if (ok && !json_is_object(*header))
    return fail_input(error, "%s is not a safetensors file: its header is not a JSON object", name);
  return ok;
}

static uint64_t data_offset(const json_t *entry, size_t index) {
  const json_t *number = json_array_get(json_object_get(entry, "data_offsets"), index);
  return json_is_integer(number) ? (uint64_t)json_integer_value(number) : UINT64_MAX;
}

static bool check_shape(const char *name, const json_t *entry, const struct tensor *tensor,
                        struct error *error) {
  char found[64] = "";
  char needed[64] = "";
  json_t *shape = safetensors_shape(tensor);
  json_dumpb(json_object_get(entry, "shape"), found, sizeof found - 1, 0);
  json_dumpb(shape, needed, sizeof needed - 1, 0);
  json_decref(shape);
  return strcmp(found, needed) == 0 ||
         fail_input(error,
                    "%s: %s has shape %s, but the model needs %s; set `model` to the "
                    "config.json of these weights",
                    name, tensor->name, found, needed);
}

/* Takes a tensor's entry out of the table, under any of the names that checkpoints give it. */
static json_t *take_entry(json_t *table, const struct tensor *tensor) {
  const char *const spellings[][2] = {{"", tensor->name},
                                      {"", tensor_short_name(tensor)},
                                      {"language_model.", tensor->name},
                                      {"model.language_model.", tensor_short_name(tensor)}};
  for (size_t i = 0; i < COUNT_OF(spellings); i++) {
    char name[128];
    text_format(name, sizeof name, "%s%s", spellings[i][0], spellings[i][1]);
    json_t *entry = json_incref(json_object_get(table, name));
    if (entry && json_object_del(table, name) == 0)
      return entry;
  }
  return NULL;
}

/* Older checkpoints also hold buffers, which are not parameters and are no cause for a warning. */
static void count_unused(struct safetensors *file, json_t *table) {
  const char *name = NULL;
  json_t *entry = NULL;
  json_object_foreach(table, name, entry) {
    bool buffer = text_ends_with(name, ".attn.bias") || text_ends_with(name, ".attention.bias") ||
                  text_ends_with(name, ".masked_bias") || text_ends_with(name, ".inv_freq");
    if (!buffer && file->unused++ == 0)
      text_format(file->unused_example, sizeof file->unused_example, "%s", name);
  }
}

static float widen(uint16_t half, enum stored_type type) {
  uint32_t bits = (uint32_t)half << 16;
  float value = 0;
  if (type == STORED_F16) /* In a float's fields an F16 is 2^112 too small, even if subnormal. */
    bits = (bits & 0x80000000U) | (bits & 0x7fff0000U) >> 3;
  memcpy(&value, &bits, sizeof value);
  if (type == STORED_F16)
    value = (half & 0x7c00) == 0x7c00 ? NAN : value * 0x1p112F;
  return value;
}

static bool read_stored(const struct safetensors *file, const struct stored_tensor *stored,
                        uint64_t first, uint64_t count, float *out, struct error *error) {
  const struct safetensors_shard *shard = &file->shards[stored->shard];
  uint64_t size = type_bytes(stored->type);
  if (!file_read_at(shard->fd, shard->path.text, stored->offset + first * size, out, count * size,
                    error))
    return false;
  /* Going backwards lets each 16-bit value widen in place. */
  for (uint64_t i = count; stored->type != STORED_F32 && i-- > 0;) {
    uint16_t half = 0;
    memcpy(&half, (const uint8_t *)out + 2 * i, sizeof half);
    out[i] = widen(half, stored->type);
  }
  return true;
}

static bool compare_stored(const struct safetensors *file, const struct stored_tensor *one,
                           const struct stored_tensor *other, uint64_t elements, bool *differ,
                           struct error *error) {
  float ones[COMPARED_FLOATS];
  float others[COMPARED_FLOATS];
  *differ = false;
  for (uint64_t first = 0; first < elements && !*differ; first += COMPARED_FLOATS) {
    uint64_t count = min_u64(COMPARED_FLOATS, elements - first);
    if (!read_stored(file, one, first, count, ones, error) ||
        !read_stored(file, other, first, count, others, error))
      return false;
    for (uint64_t i = 0; i < count; i++)
      *differ |= ones[i] != others[i];
  }
  return true;
}

/* Records where tensor `index` lies in the newest shard. If an earlier shard has it too, the
 * result would depend on the order of loading unless the two are equal. */
static bool record_entry(struct safetensors *file, const json_t *entry, uint64_t index,
                         struct error *error) {
  const struct safetensors_shard *shard = &file->shards[file->shard_count - 1];
  const struct tensor *tensor = &file->model->tensors[index];
  const char *name = shard->path.text;
  int type = text_find(type_names, json_text_at(entry, "dtype"));
  if (type < 0)
    return fail_input(error, "%s: %s is of type '%.20s'; only F32, F16 and BF16 are read", name,
                      tensor->name, json_text_at(entry, "dtype"));
  if (!check_shape(name, entry, tensor, error))
    return false;
  uint64_t begin = data_offset(entry, 0);
  uint64_t end = data_offset(entry, 1);
  if (begin >= end || end - begin != tensor_elements(tensor) * type_bytes(type))
    return fail_input(error, "%s: the data_offsets of %s do not match its shape", name,
                      tensor->name);
  struct stored_tensor earlier = file->stored[index];
  struct stored_tensor *stored = &file->stored[index];
  *stored = (struct stored_tensor){type, file->shard_count - 1, shard->data_start + begin};
  bool differ = false;
  if (earlier.offset &&
      !compare_stored(file, &earlier, stored, tensor_elements(tensor), &differ, error))
    return false;
  return !differ ||
         fail_input(error, "%s and %s hold different values of %s; they are not from one save",
                    file->shards[earlier.shard].path.text, name, tensor->name);
}

static bool place_tensors(struct safetensors *file, json_t *header, struct error *error) {
  const struct safetensors_shard *shard = &file->shards[file->shard_count - 1];
  const char *name = NULL;
  json_t *entry = NULL;
  json_object_del(header, "__metadata__");
  json_object_foreach(header, name, entry) {
    if (data_offset(entry, 1) > shard->bytes - shard->data_start)
      return fail_input(error, "%s is truncated: %.80s ends past its last byte; copy it again",
                        shard->path.text, name);
  }
  bool ok = true;
  for (uint64_t i = 0; ok && i < file->model->tensor_count; i++) {
    entry = take_entry(header, &file->model->tensors[i]);
    if (entry)
      ok = record_entry(file, entry, i, error);
    json_decref(entry);
  }
  count_unused(file, header);
  return ok;
}

static bool add_shard(struct safetensors *file, struct path path, struct error *error) {
  for (size_t i = 0; i < file->shard_count; i++)
    if (strcmp(file->shards[i].path.text, path.text) == 0)
      return true;
  struct safetensors_shard shard = {.path = path, .fd = -1};
  ARRAY_APPEND(file->shards, file->shard_count, shard);
  json_t *header = NULL;
  bool ok = read_header(&file->shards[file->shard_count - 1], &header, error) &&
            place_tensors(file, header, error);
  json_decref(header);
  return ok;
}

static bool add_indexed_shards(struct safetensors *file, const char *path, struct error *error) {
  char *text = NULL;
  size_t bytes = 0;
  if (!file_read_all(path, MAX_HEADER_BYTES, &text, &bytes, error))
    return false;
  json_t *index = json_loadb(text, bytes, 0, NULL);
  json_t *map = json_object_get(index, "weight_map");
  struct path folder = path_parent(path);
  bool ok = json_is_object(map) ||
            fail_input(error, "%s is not a safetensors index: it has no weight_map", path);
  const char *name = NULL;
  json_t *shard = NULL;
  json_object_foreach(map, name, shard) {
    if (ok && !json_is_string(shard))
      ok = fail_input(error, "%s names no file for %.80s", path, name);
    ok = ok && add_shard(file, path_join(folder.text, json_string_value(shard)), error);
  }
  json_decref(index);
  free(text);
  return ok;
}

/* Chooses a folder's weights as `transformers` does: those that config.json names, if any. A save
 * in one file leaves an earlier save's index behind, so the single file comes before the index. */
static bool choose_in_folder(const char *folder, struct path *source, struct error *error) {
  if (path_exists(path_join(folder, "adapter_config.json").text))
    return fail_input(error,
                      "%s has an adapter_config.json, and adapters are not applied; merge it into "
                      "the weights, or name the base model's safetensors file",
                      folder);
  struct document config;
  bool has_config =
      document_read(&config, path_join(folder, "config.json").text, &(struct error){0});
  const char *named = has_config ? config_word(config.root, "transformers_weights", "") : "";
  bool is_named = named[0];
  *source = path_join(folder, is_named ? named : "model.safetensors");
  document_free(&config);
  /* A link that leads nowhere still shows which save is meant. */
  if (is_named || lstat(source->text, &(struct stat){0}) == 0)
    return true;
  *source = path_join(folder, "model.safetensors.index.json");
  return path_exists(source->text) ||
         fail_input(error,
                    "%s has no model.safetensors or model.safetensors.index.json; only "
                    "safetensors are read",
                    folder);
}

/* The head's matrix is the last tensor, unless a bias follows it. */
static const struct stored_tensor *stored_head(const struct safetensors *file) {
  uint64_t last = file->model->tensor_count - 1;
  return &file->stored[file->model->tensors[last].form == FORM_BIAS ? last - 1 : last];
}

bool safetensors_open(struct safetensors *file, const char *path, const struct model *model,
                      struct error *error) {
  *file = (struct safetensors){.model = model,
                               .stored = heap_calloc(model->tensor_count, sizeof *file->stored)};
  struct path source = path_join("", path);
  if (path_is_folder(path) && !choose_in_folder(path, &source, error))
    return false;
  bool is_index = text_ends_with(source.text, ".json");
  if (is_index ? !add_indexed_shards(file, source.text, error) : !add_shard(file, source, error))
    return false;
  /* A tied pair is stored once, and the safetensors library may have kept either name. */
  if (model->shape.tied && !file->stored[0].offset)
    file->stored[0] = *stored_head(file);
  for (uint64_t i = 0; i < model->tensor_count; i++) {
    const struct tensor *tensor = &model->tensors[i];
    if (!file->stored[i].offset && !tensor->alias)
      return fail_input(
          error, "%s has no tensor %s; set `model` to the config.json of these weights%s",
          source.text, tensor->name, tensor->is_head ? ", and check its tie_word_embeddings" : "");
  }
  return true;
}

bool safetensors_head_differs(const struct safetensors *file, bool *differs, struct error *error) {
  const struct model *model = file->model;
  const struct stored_tensor *embedding = &file->stored[0];
  const struct stored_tensor *head = stored_head(file);
  bool stored_twice =
      head->offset && (head->shard != embedding->shard || head->offset != embedding->offset);
  *differs = false;
  return !stored_twice ||
         compare_stored(file, embedding, head, tensor_elements(model->tensors), differs, error);
}

void safetensors_close(struct safetensors *file) {
  for (size_t i = 0; i < file->shard_count; i++)
    if (file->shards[i].fd >= 0)
      close(file->shards[i].fd);
  free(file->shards);
  free(file->stored);
  *file = (struct safetensors){0};
}

bool safetensors_read(const struct safetensors *file, const struct tensor *tensor, uint64_t first,
                      uint64_t count, float *out, struct error *error) {
  const struct stored_tensor *stored = &file->stored[tensor - file->model->tensors];
  if (!read_stored(file, stored, first, count, out, error))
    return false;
  for (uint64_t i = 0; i < count; i++)
    if (!isfinite(out[i]))
      return fail_input(error, "%s: element %" PRIu64 " of %s is not a finite number",
                        file->shards[stored->shard].path.text, first + i, tensor->name);
  return true;
}
