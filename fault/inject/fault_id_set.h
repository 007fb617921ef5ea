/* A set of faults' ids, at 8 bytes each. A process keeps one for as long as it lives, and as the
 * keys of a JSON object the ids would take ten times that, scattered over the heap. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

struct fault_id_set {
  uint64_t *sorted;
  size_t count;
};

/* The keys of `object`, which may be NULL, are the ids in hexadecimal. */
struct fault_id_set fault_id_set_from_keys(json_t *object);
bool fault_id_set_has(const struct fault_id_set *set, uint64_t id);
void fault_id_set_free(struct fault_id_set *set);
