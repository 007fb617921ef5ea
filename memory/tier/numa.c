#include "memory/tier/numa.h"

#include <errno.h>
#include <hwloc.h>
#include <string.h>
#include <unistd.h>

#include "base/heap.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "memory/host/host.h"

enum { MAX_SAMPLES = 256 }; /* how many of a node's pages have their location checked */

struct nodes {
  hwloc_topology_t topology;
  hwloc_nodeset_t set;
};

/* Call nodes_close() even if this fails. */
static bool nodes_open(struct nodes *nodes, struct error *error) {
  *nodes = (struct nodes){.topology = host_load_topology(), .set = hwloc_bitmap_alloc()};
  return (nodes->topology && nodes->set) ||
         fail_system(error, "cannot read this machine's topology: %s", strerror(errno));
}

static void nodes_close(struct nodes *nodes) {
  hwloc_bitmap_free(nodes->set);
  if (nodes->topology)
    hwloc_topology_destroy(nodes->topology);
}

static bool refuse_missing(hwloc_topology_t topology, unsigned node, struct error *error) {
  char list[512] = "";
  for (hwloc_obj_t other = NULL;
       (other = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_NUMANODE, other));)
    text_append(list, sizeof list, "%snuma:%u (%s)", list[0] ? ", " : "", other->os_index,
                show_size(other->attr->numanode.local_memory).text);
  return fail_input(error,
                    "there is no NUMA node %u that this process may use, only %s; choose from "
                    "those, or model the tier with a preset such as cxl",
                    node, list);
}

bool numa_check(unsigned node, uint64_t bytes, struct error *error) {
  struct nodes nodes;
  bool ok =
      nodes_open(&nodes, error) && (hwloc_get_numanode_obj_by_os_index(nodes.topology, node) ||
                                    refuse_missing(nodes.topology, node, error));
  nodes_close(&nodes);
  uint64_t room = host_node_available_bytes("/", node);
  return ok && (bytes <= room || fail_input(error,
                                            "NUMA node %u would need %s, and has %s available; put "
                                            "less on it, or interleave it with another",
                                            node, show_size(bytes).text, show_size(room).text));
}

static bool bind_to_set(const struct nodes *nodes, const struct arena *arena, struct error *error) {
  return hwloc_set_area_membind(nodes->topology, arena->mapping, arena->mapped_bytes, nodes->set,
                                HWLOC_MEMBIND_BIND,
                                HWLOC_MEMBIND_BYNODESET | HWLOC_MEMBIND_STRICT) == 0 ||
         fail_input(error,
                    "this system will not bind memory to a node: %s; in a container, allow mbind",
                    strerror(errno));
}

static bool check_page(const struct nodes *nodes, const uint8_t *page, unsigned node,
                       struct error *error) {
  return (hwloc_get_area_memlocation(nodes->topology, page, 1, nodes->set,
                                     HWLOC_MEMBIND_BYNODESET) == 0 &&
          hwloc_bitmap_isset(nodes->set, node)) ||
         fail_system(
             error, "the kernel does not show a page on NUMA node %u, to which it was bound", node);
}

/* A node's part is `run` bytes of each `period`, from `first` on. */
struct node_share {
  uint64_t first, run, period;
};

/* A memory policy for each run would soon exceed the number of mappings that a process may have. So
 * the whole arena is bound to each node in turn, while that node's runs are touched. */
static bool fill_node(const struct nodes *nodes, const struct arena *arena, uint64_t bytes,
                      unsigned node, struct node_share share, struct error *error) {
  uint64_t page_bytes = (uint64_t)sysconf(_SC_PAGESIZE);
  uint64_t sample_every = divide_up(divide_up(bytes, share.period), MAX_SAMPLES);
  heap_check(hwloc_bitmap_only(nodes->set, node) == 0 ? nodes->set : NULL);
  bool ok = bind_to_set(nodes, arena, error);
  for (uint64_t start = share.first, runs = 0; ok && start < bytes; start += share.period, runs++) {
    for (uint64_t at = start; at < min_u64(bytes, start + share.run); at += page_bytes)
      ((volatile uint8_t *)arena->base)[at] = 0;
    ok = runs % sample_every != 0 || check_page(nodes, arena->base + start, node, error);
  }
  return ok;
}

bool numa_place(const struct arena *arena, uint64_t bytes, const struct tier *tier, bool huge_pages,
                struct error *error) {
  uint64_t page_bytes = huge_pages ? HUGE_PAGE_BYTES : (uint64_t)sysconf(_SC_PAGESIZE);
  struct node_share share = {0};
  struct nodes nodes;
  bool ok = nodes_open(&nodes, error);
  for (int i = 0; i < tier->node_count; i++)
    share.period += tier->nodes[i].weight * page_bytes;
  for (int i = 0; ok && i < tier->node_count; i++) {
    share.first += share.run;
    share.run = tier->nodes[i].weight * page_bytes;
    ok = fill_node(&nodes, arena, bytes, tier->nodes[i].number, share, error);
  }
  /* Binding to all the nodes moves no page, and stops automatic NUMA balancing from moving any. */
  if (ok)
    hwloc_bitmap_zero(nodes.set);
  for (int i = 0; ok && i < tier->node_count; i++)
    hwloc_bitmap_set(nodes.set, tier->nodes[i].number);
  ok = ok && bind_to_set(&nodes, arena, error);
  nodes_close(&nodes);
  return ok;
}
