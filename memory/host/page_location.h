/* Where the kernel has put a page of this process. */
#pragma once

#include <stdint.h>

enum { NO_NUMA_NODE = -1 };

/* 0 unless the kernel tells, which it does only for a process with CAP_SYS_ADMIN. In a virtual
 * machine this is the guest's physical address. */
uint64_t page_physical_address(const void *address);

int page_numa_node(const void *address);

/* The node that holds nine tenths or more of a range, by a sample of its pages. */
int range_numa_node(const uint8_t *start, uint64_t bytes);
