/* This host's CPUs, caches and memory, and this process's use of them. A figure that is unknown is
 * 0. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct host_facts {
  char name[72];
  char cpu[72];
  uint64_t cores;
  uint64_t numa_nodes;
  uint64_t cache_bytes; /* all the last-level caches */
  uint64_t total_bytes;
  uint64_t available_bytes;
  uint64_t allowed_cpus; /* those that this process may run on */
  uint64_t allowed_id;   /* equal for processes that are allowed the same ones */
};

void host_examine(struct host_facts *facts);

enum { MAX_CACHE_LEVELS = 5 };

/* The data caches between one CPU and memory. */
struct caches {
  int count; /* 0 if they are not known */
  struct cache_level {
    char name[8];
    uint64_t bytes;
    uint64_t instances;       /* in the host */
  } levels[MAX_CACHE_LEVELS]; /* the nearest first */
};

/* Finds the caches of the CPU that this thread is running on. Returns the size of the largest. */
uint64_t caches_examine(struct caches *caches);

/* The name of the nearest cache that can hold `bytes` for each of `ranks` ranks spread over the
 * host, or else "memory". NULL if the caches are not known. */
const char *caches_holder(const struct caches *caches, uint64_t bytes, uint64_t ranks);

/* The host's topology, or NULL on failure. Free it with hwloc_topology_destroy(). */
struct hwloc_topology *host_load_topology(void);

/* Memory that can be had without swapping: the least of the kernel's estimate and the room left
 * in each enclosing cgroup, version 1 or 2, below its limit and its memory.high. `root` is "/"
 * outside tests. */
uint64_t host_available_bytes(const char *root);

/* The same for one NUMA node: its free memory plus its page cache. UINT64_MAX if unknown. */
uint64_t host_node_available_bytes(const char *root, unsigned node);

/* Binds this process to its share of the CPUs that it is allowed, as number `index` of `sharers`
 * processes that are allowed the same. Memory then comes from the nearest node on first touch. */
bool host_bind(int index, int sharers);

/* This process's peak resident size, its memory in transparent huge pages, and its proportional set
 * size, in which a page that N processes map counts as an Nth. */
uint64_t host_peak_rss_bytes(void);
uint64_t host_huge_page_bytes(void);
uint64_t host_resident_share_bytes(void);

/* How long this thread has run, and how long it has been ready to run and has had to wait for a
 * CPU. */
struct cpu_times {
  uint64_t ran_ns, waited_ns;
};
struct cpu_times host_cpu_times(void);

/* Of the time between two readings in which it was ready, the share that it ran. 1 if that is not
 * known. */
double host_cpu_share(struct cpu_times before, struct cpu_times now);

/* The number after `label` at the start of a line of folder/name, as in /proc and /sys, or else
 * `fallback`. */
uint64_t host_read_figure(const char *folder, const char *name, const char *label,
                          uint64_t fallback);

/* The first line of such a file, without the spaces at its end. It is empty if there is none. */
void host_read_line(const char *folder, const char *name, char *out, size_t size);
