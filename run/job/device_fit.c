#include "run/job/device_fit.h"

#include "base/text.h"

/* A caching allocator fragments. torchtitan's published runs of Llama 3 8B reserve 1.21 and 1.29
 * times their live tensors, and a plan must not promise what the worse of those would break. */
enum { RESERVED_PERCENT = 130 };

uint64_t device_reserved_bytes(uint64_t tensor_bytes) {
  return tensor_bytes / 100 * RESERVED_PERCENT + tensor_bytes % 100 * RESERVED_PERCENT / 100;
}

bool device_fits(const struct scenario *scenario, uint64_t tensor_bytes) {
  return !scenario->capacity_bytes ||
         device_reserved_bytes(tensor_bytes) <= scenario->capacity_bytes;
}

void device_fit_put(json_t *root, const struct scenario *scenario, const struct peak_memory *peak) {
  json_t *kinds = json_object();
  for (enum tensor_use use = 0; use < USE_COUNT; use++)
    json_put(kinds, tensor_use_names[use], json_count(peak->by_use[use]));
  json_put(root, "memory.peak_tensor_bytes", json_count(peak->bytes));
  json_put(root, "memory.peak.world_rank", json_integer(peak->world_rank));
  json_put(root, "memory.peak.reserved_bytes", json_count(device_reserved_bytes(peak->bytes)));
  json_put(root, "memory.peak.kinds", kinds);
  json_put(root, "memory.capacity_bytes",
           scenario->capacity_bytes ? json_count(scenario->capacity_bytes) : json_null());
}

void device_fit_describe(char *out, size_t size, const struct scenario *scenario,
                         uint64_t tensor_bytes) {
  text_format(out, size,
              "the fullest rank has %s of tensors, for which an allocator reserves %s, and "
              "memory.capacity is %s",
              show_size(tensor_bytes).text, show_size(device_reserved_bytes(tensor_bytes)).text,
              show_size(scenario->capacity_bytes).text);
}
