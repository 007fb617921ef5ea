#include "workload/model/safetensors_header.h"

#include "base/heap.h"

enum { DATA_ALIGNMENT = 64 };

struct safetensors_header safetensors_header_begin(void) {
  return (struct safetensors_header){json_pack("{s{ss}}", "__metadata__", "format", "pt"), 0};
}

void safetensors_header_add(struct safetensors_header *header, const char *name, const char *type,
                            json_t *shape, uint64_t bytes) {
  uint64_t begin = header->data_bytes;
  header->data_bytes += bytes;
  json_object_set_new(header->entries, name,
                      json_pack("{ss so s[oo]}", "dtype", type, "shape", shape, "data_offsets",
                                json_count(begin), json_count(header->data_bytes)));
}

char *safetensors_header_finish(struct safetensors_header *header, uint64_t *bytes) {
  uint64_t length = json_dumpb(header->entries, NULL, 0, JSON_COMPACT);
  *bytes = round_up(sizeof length + length, DATA_ALIGNMENT);
  char *text = heap_malloc(*bytes);
  length = *bytes - sizeof length;
  memcpy(text, &length, sizeof length);
  memset(text + sizeof length, ' ', length);
  json_dumpb(header->entries, text + sizeof length, length, JSON_COMPACT);
  json_decref(header->entries);
  header->entries = NULL;
  return text;
}

json_t *safetensors_shape(const struct tensor *tensor) {
  if (tensor->form == FORM_TABLE || tensor->form == FORM_MATRIX)
    return json_pack("[oo]", json_count(tensor->rows), json_count(tensor->columns));
  if (tensor->rows > 1) /* a depthwise convolution */
    return json_pack("[oio]", json_count(tensor->rows), 1, json_count(tensor->columns));
  return json_pack("[o]", json_count(tensor->columns));
}
