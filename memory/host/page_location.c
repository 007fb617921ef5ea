#include "memory/host/page_location.h"

#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SAMPLED_PAGES = 101 };

/* An entry of /proc/self/pagemap, as the kernel's pagemap.rst defines it. */
#define PAGEMAP_PRESENT (UINT64_C(1) << 63)
#define PAGEMAP_FRAME ((UINT64_C(1) << 55) - 1)

uint64_t page_physical_address(const void *address) {
  uint64_t page_bytes = (uint64_t)sysconf(_SC_PAGESIZE);
  uint64_t entry = 0;
  int fd = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  if (fd < 0)
    return 0;
  off_t at = (off_t)((uintptr_t)address / page_bytes * sizeof entry);
  ssize_t got = pread(fd, &entry, sizeof entry, at);
  close(fd);
  if (got != sizeof entry || !(entry & PAGEMAP_PRESENT) || !(entry & PAGEMAP_FRAME))
    return 0;
  return (entry & PAGEMAP_FRAME) * page_bytes + (uintptr_t)address % page_bytes;
}

/* hwloc would need the whole topology loaded, which takes too long to do for each error. */
int page_numa_node(const void *address) {
  int node = NO_NUMA_NODE;
  long status = syscall(SYS_get_mempolicy, &node, NULL, 0UL, address,
                        (unsigned long)(MPOL_F_NODE | MPOL_F_ADDR));
  return status == 0 ? node : NO_NUMA_NODE;
}

int range_numa_node(const uint8_t *start, uint64_t bytes) {
  int nodes[SAMPLED_PAGES];
  if (bytes == 0)
    return NO_NUMA_NODE;
  for (int i = 0; i < SAMPLED_PAGES; i++)
    nodes[i] = page_numa_node(start + bytes / SAMPLED_PAGES * (uint64_t)i);
  for (int candidate = 0; candidate < SAMPLED_PAGES; candidate++) {
    int pages = 0;
    for (int i = 0; i < SAMPLED_PAGES; i++)
      pages += nodes[i] == nodes[candidate];
    if (10 * pages >= 9 * SAMPLED_PAGES)
      return nodes[candidate];
  }
  return NO_NUMA_NODE;
}
