#include "memory/host/host.h"

#include <hwloc.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/heap.h"
#include "base/hostname.h"
#include "base/numbers.h"
#include "base/random.h"
#include "base/text.h"

uint64_t host_read_figure(const char *folder, const char *name, const char *label,
                          uint64_t fallback) {
  FILE *file = fopen(path_join(folder, name).text, "re");
  char line[256];
  while (file && fgets(line, sizeof line, file)) {
    if (!text_starts_with(line, label))
      continue;
    char *end = NULL;
    uint64_t figure = strtoull(line + strlen(label), &end, 10);
    if (end > line + strlen(label)) {
      fallback = figure;
      break;
    }
  }
  if (file)
    fclose(file);
  return fallback;
}

void host_read_line(const char *folder, const char *name, char *out, size_t size) {
  FILE *file = fopen(path_join(folder, name).text, "re");
  if (!file || !fgets(out, (int)size, file))
    out[0] = '\0';
  if (file)
    fclose(file);
  for (size_t length = strlen(out); length > 0 && strchr(" \t\r\n", out[length - 1]); length--)
    out[length - 1] = '\0';
}

static uint64_t read_kib(const char *folder, const char *name, const char *label) {
  return KIB * host_read_figure(folder, name, label, 0);
}

/* Where one version of cgroups keeps its figures. */
struct cgroup_files {
  const char *mount, *usage;
  const char *reclaimable[2]; /* lines of memory.stat */
  struct {
    const char *file, *label;
  } limits[2];
};

/* A container may not see the groups above its own, but memory.stat tells of their limit. The soft
 * limit is left out, since a group may pass it freely while the host has memory to spare. */
static const struct cgroup_files version1 = {
    .mount = "sys/fs/cgroup/memory",
    .usage = "memory.usage_in_bytes",
    .reclaimable = {"total_inactive_file ", "total_active_file "},
    .limits = {{"memory.limit_in_bytes", ""}, {"memory.stat", "hierarchical_memory_limit "}}};

/* Above memory.high the kernel does not kill a group, but it swaps and throttles it. */
static const struct cgroup_files version2 = {.mount = "sys/fs/cgroup",
                                             .usage = "memory.current",
                                             .reclaimable = {"inactive_file ", "active_file "},
                                             .limits = {{"memory.max", ""}, {"memory.high", ""}}};

/* A file that is absent, or that says "max", sets no limit. */
static uint64_t cgroup_room(const char *folder, const struct cgroup_files *files) {
  uint64_t limit = UINT64_MAX;
  uint64_t usage = host_read_figure(folder, files->usage, "", 0);
  for (size_t i = 0; i < COUNT_OF(files->limits); i++)
    limit = min_u64(limit,
                    host_read_figure(folder, files->limits[i].file, files->limits[i].label, limit));
  for (size_t i = 0; i < COUNT_OF(files->reclaimable); i++)
    usage -= min_u64(usage, host_read_figure(folder, "memory.stat", files->reclaimable[i], 0));
  return limit - min_u64(limit, usage);
}

/* The least room in `group` and all the groups above it. Shortens `group` on the way. */
static uint64_t least_room(const char *root, char *group, const struct cgroup_files *files) {
  uint64_t room = UINT64_MAX;
  for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
    struct path folder = path_join(root, files->mount);
    *end = '\0';
    text_append(folder.text, sizeof folder.text, "%s", group);
    room = min_u64(room, cgroup_room(folder.text, files));
  }
  return room;
}

/* A line of /proc/self/cgroup is "ID:CONTROLLERS:GROUP", with no controllers under version 2. */
static uint64_t room_for_line(const char *root, char *line) {
  strsep(&line, ":");
  char *controllers = strsep(&line, ":");
  if (line && !controllers[0])
    return least_room(root, line, &version2);
  while (line && controllers)
    if (strcmp(strsep(&controllers, ","), "memory") == 0)
      return least_room(root, line, &version1);
  return UINT64_MAX;
}

uint64_t host_available_bytes(const char *root) {
  uint64_t available = read_kib(root, "proc/meminfo", "MemAvailable:");
  FILE *groups = fopen(path_join(root, "proc/self/cgroup").text, "re");
  char line[PATH_MAX];
  while (groups && fgets(line, sizeof line, groups))
    available = min_u64(available, room_for_line(root, line));
  if (groups)
    fclose(groups);
  return available;
}

uint64_t host_node_available_bytes(const char *root, unsigned node) {
  static const char *const kinds[] = {"MemFree", "Active(file)", "Inactive(file)"};
  char name[64];
  uint64_t bytes = 0;
  text_format(name, sizeof name, "sys/devices/system/node/node%u/meminfo", node);
  for (size_t i = 0; i < COUNT_OF(kinds); i++) {
    char label[64];
    text_format(label, sizeof label, "Node %u %s:", node, kinds[i]);
    bytes += read_kib(root, name, label);
  }
  return path_exists(path_join(root, name).text) ? bytes : UINT64_MAX;
}

uint64_t host_resident_share_bytes(void) {
  return read_kib("/", "proc/self/smaps_rollup", "Pss:");
}

uint64_t host_peak_rss_bytes(void) {
  return read_kib("/", "proc/self/status", "VmHWM:");
}

uint64_t host_huge_page_bytes(void) {
  return read_kib("/", "proc/self/smaps_rollup", "AnonHugePages:");
}

struct cpu_times host_cpu_times(void) {
  char line[96];
  char *rest = NULL;
  host_read_line("/proc/thread-self", "schedstat", line, sizeof line);
  uint64_t ran_ns = strtoull(line, &rest, 10);
  return (struct cpu_times){ran_ns, strtoull(rest, NULL, 10)};
}

double host_cpu_share(struct cpu_times before, struct cpu_times now) {
  double ran_ns = (double)(now.ran_ns - before.ran_ns);
  return now.ran_ns > before.ran_ns ? ran_ns / (ran_ns + (double)(now.waited_ns - before.waited_ns))
                                    : 1;
}

struct hwloc_topology *host_load_topology(void) {
  hwloc_topology_t topology = NULL;
  if (hwloc_topology_init(&topology) != 0)
    return NULL;
  if (hwloc_topology_load(topology) == 0)
    return topology;
  hwloc_topology_destroy(topology);
  return NULL;
}

/* Loads the topology, and the set of CPUs that this process is allowed. */
static bool topology_open(hwloc_topology_t *topology, hwloc_bitmap_t *allowed) {
  *topology = host_load_topology();
  if (!*topology)
    return false;
  *allowed = hwloc_bitmap_alloc();
  if (*allowed && hwloc_get_cpubind(*topology, *allowed, HWLOC_CPUBIND_THREAD) == 0)
    return true;
  hwloc_bitmap_free(*allowed);
  hwloc_topology_destroy(*topology);
  return false;
}

static uint64_t last_level_cache_bytes(hwloc_topology_t topology) {
  uint64_t bytes = 0;
  for (hwloc_obj_type_t type = HWLOC_OBJ_L5CACHE; !bytes && type >= HWLOC_OBJ_L1CACHE; type--)
    for (hwloc_obj_t cache = NULL; (cache = hwloc_get_next_obj_by_type(topology, type, cache));)
      bytes += cache->attr->cache.size;
  return bytes;
}

void host_examine(struct host_facts *facts) {
  *facts = (struct host_facts){.total_bytes = read_kib("/", "proc/meminfo", "MemTotal:"),
                               .available_bytes = host_available_bytes("/")};
  text_format(facts->name, sizeof facts->name, "%s", hostname_get().text);
  hwloc_topology_t topology = NULL;
  hwloc_bitmap_t allowed = NULL;
  if (!topology_open(&topology, &allowed))
    return;
  hwloc_obj_t package = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PACKAGE, 0);
  const char *cpu = package ? hwloc_obj_get_info_by_name(package, "CPUModel") : NULL;
  text_format(facts->cpu, sizeof facts->cpu, "%s", cpu ? cpu : "");
  facts->cores =
      hwloc_get_nbobjs_by_depth(topology, hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE));
  facts->numa_nodes = (uint64_t)hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_NUMANODE);
  facts->cache_bytes = last_level_cache_bytes(topology);
  for (int cpu_id = -1; (cpu_id = hwloc_bitmap_next(allowed, cpu_id)) >= 0;) {
    facts->allowed_cpus++;
    facts->allowed_id = random_at(facts->allowed_id, (uint64_t)cpu_id);
  }
  hwloc_bitmap_free(allowed);
  hwloc_topology_destroy(topology);
}

uint64_t caches_examine(struct caches *caches) {
  hwloc_topology_t topology = host_load_topology();
  uint64_t largest = 0;
  *caches = (struct caches){0};
  if (!topology)
    return 0;
  hwloc_obj_t object = hwloc_get_pu_obj_by_os_index(topology, (unsigned)sched_getcpu());
  for (; object && caches->count < MAX_CACHE_LEVELS; object = object->parent) {
    if (!hwloc_obj_type_is_dcache(object->type) || object->attr->cache.size == 0)
      continue;
    struct cache_level *level = &caches->levels[caches->count++];
    text_format(level->name, sizeof level->name, "L%u", object->attr->cache.depth);
    level->bytes = object->attr->cache.size;
    level->instances = hwloc_get_nbobjs_by_depth(topology, object->depth);
    largest = max_u64(largest, level->bytes);
  }
  hwloc_topology_destroy(topology);
  return largest;
}

const char *caches_holder(const struct caches *caches, uint64_t bytes, uint64_t ranks) {
  for (const struct cache_level *level = caches->levels; level < caches->levels + caches->count;
       level++)
    if (bytes * divide_up(ranks, level->instances) <= level->bytes)
      return level->name;
  return caches->count > 0 ? "memory" : NULL;
}

bool host_bind(int index, int sharers) {
  hwloc_topology_t topology = NULL;
  hwloc_bitmap_t allowed = NULL;
  if (!topology_open(&topology, &allowed))
    return false;
  hwloc_bitmap_t *shares = heap_calloc((size_t)sharers, sizeof(hwloc_bitmap_t));
  bool ok = hwloc_topology_restrict(topology, allowed, 0) == 0;
  hwloc_obj_t root = hwloc_get_root_obj(topology);
  ok = ok && hwloc_distrib(topology, &root, 1, shares, (unsigned)sharers, INT_MAX, 0) == 0 &&
       hwloc_set_cpubind(topology, shares[index], HWLOC_CPUBIND_PROCESS) == 0;
  for (int i = 0; i < sharers; i++)
    hwloc_bitmap_free(shares[i]);
  free(shares);
  hwloc_bitmap_free(allowed);
  hwloc_topology_destroy(topology);
  return ok;
}
