/* What identifies a host to its vendor, and how its memory is divided. Text that the host does not
 * give is empty. */
#pragma once

#include <stdint.h>

enum { INVENTORY_NUMA_NODES = 32 };

struct host_inventory {
  char vendor[72], product[72], bios[72], kernel[72];
  char serial[72]; /* only root can read it */
  uint64_t cpus;   /* that are online */
  int node_count;
  struct numa_node {
    int id;
    uint64_t bytes;
  } nodes[INVENTORY_NUMA_NODES]; /* those that have memory */
};

/* `root` is "/" outside tests. */
void inventory_take(struct host_inventory *inventory, const char *root);
