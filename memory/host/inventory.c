#include "memory/host/inventory.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/files.h"
#include "base/numbers.h"
#include "base/text.h"
#include "memory/host/host.h"

struct node_search {
  struct host_inventory *inventory;
  struct path folder;
};

static bool add_node(void *context, const char *name, struct error *error) {
  struct node_search *search = context;
  struct host_inventory *inventory = search->inventory;
  char label[64];
  (void)error;
  if (!text_starts_with(name, "node") || inventory->node_count == INVENTORY_NUMA_NODES)
    return true;
  struct numa_node node = {.id = (int)strtol(name + strlen("node"), NULL, 10)};
  text_format(label, sizeof label, "Node %d MemTotal:", node.id);
  node.bytes =
      KIB * host_read_figure(path_join(search->folder.text, name).text, "meminfo", label, 0);
  if (node.bytes > 0)
    inventory->nodes[inventory->node_count++] = node;
  return true;
}

void inventory_take(struct host_inventory *inventory, const char *root) {
  struct path dmi = path_join(root, "sys/class/dmi/id");
  struct node_search search = {inventory, path_join(root, "sys/devices/system/node")};
  struct error ignored;
  *inventory = (struct host_inventory){.cpus = (uint64_t)sysconf(_SC_NPROCESSORS_ONLN)};
  host_read_line(dmi.text, "sys_vendor", inventory->vendor, sizeof inventory->vendor);
  host_read_line(dmi.text, "product_name", inventory->product, sizeof inventory->product);
  host_read_line(dmi.text, "product_serial", inventory->serial, sizeof inventory->serial);
  host_read_line(dmi.text, "bios_version", inventory->bios, sizeof inventory->bios);
  host_read_line(root, "proc/sys/kernel/osrelease", inventory->kernel, sizeof inventory->kernel);
  folder_each_name(search.folder.text, add_node, &search, &ignored);
}
