#include "fault/inject/fault_id_set.h"

#include <stdlib.h>

#include "base/heap.h"

static int compare_ids(const void *left, const void *right) {
  uint64_t a = *(const uint64_t *)left;
  uint64_t b = *(const uint64_t *)right;
  return (a > b) - (a < b);
}

struct fault_id_set fault_id_set_from_keys(json_t *object) {
  struct fault_id_set set = {.sorted = heap_calloc(json_object_size(object), sizeof *set.sorted)};
  for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
    set.sorted[set.count++] = strtoull(json_object_iter_key(at), NULL, 16);
  qsort(set.sorted, set.count, sizeof *set.sorted, compare_ids);
  return set;
}

bool fault_id_set_has(const struct fault_id_set *set, uint64_t id) {
  return set->count > 0 && bsearch(&id, set->sorted, set->count, sizeof id, compare_ids);
}

void fault_id_set_free(struct fault_id_set *set) {
  free(set->sorted);
  *set = (struct fault_id_set){0};
}
