#include "memory/host/cpu_caches.h"

#include <hwloc.h>
#include <sched.h>

#include "base/numbers.h"
#include "base/text.h"
#include "memory/host/host.h"

void caches_examine(struct caches *caches) {
  hwloc_topology_t topology = host_load_topology();
  *caches = (struct caches){0};
  if (!topology)
    return;
  hwloc_obj_t object = hwloc_get_pu_obj_by_os_index(topology, (unsigned)sched_getcpu());
  for (; object && caches->count < MAX_CACHE_LEVELS; object = object->parent) {
    if (!hwloc_obj_type_is_dcache(object->type) || object->attr->cache.size == 0)
      continue;
    struct cache_level *level = &caches->levels[caches->count++];
    text_format(level->name, sizeof level->name, "L%u", object->attr->cache.depth);
    level->bytes = object->attr->cache.size;
    level->instances = hwloc_get_nbobjs_by_depth(topology, object->depth);
  }
  hwloc_topology_destroy(topology);
}

uint64_t caches_largest_bytes(const struct caches *caches) {
  uint64_t bytes = 0;
  for (int i = 0; i < caches->count; i++)
    bytes = max_u64(bytes, caches->levels[i].bytes);
  return bytes;
}

const char *caches_holder(const struct caches *caches, uint64_t bytes, uint64_t ranks) {
  for (const struct cache_level *level = caches->levels; level < caches->levels + caches->count;
       level++)
    if (bytes * divide_up(ranks, level->instances) <= level->bytes)
      return level->name;
  return caches->count > 0 ? "memory" : NULL;
}
