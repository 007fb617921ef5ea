/* What all probes share: their sizes, their buffers, and the frame of their result. */
#ifndef TOOLS_PROBE_PROBE_H
#define TOOLS_PROBE_PROBE_H

#include <stdio.h>

#include "memory/host/cpu_caches.h"
#include "memory/host/pointer_chase.h"
#include "memory/isa.h"
#include "memory/tier/tier_file.h"
#include "run/job/site.h"
#include "tools/probe/probe_settings.h"

enum { PROBE_MOST_SIZES = 1024 };

struct probe {
  struct probe_settings settings;
  struct site site;
  struct comm *comm;    /* NULL in the process that only starts the ranks */
  struct caches caches; /* this rank's */
  uint64_t cache_bytes; /* the largest that any rank has, or 0 */
  enum isa isa;         /* the same on every rank */
  uint64_t sizes[PROBE_MOST_SIZES];
  int size_count;
  struct tier_file tier_file;
  json_t *result; /* it counts only on rank 0 */
};

struct probe_kind {
  const char *help;
  int least_ranks, most_usual_ranks; /* if it needs several, it starts one for each core */
  uint64_t unit_bytes;               /* sizes are rounded down to a multiple of this */
  uint64_t least_bytes, most_bytes;
  bool one_buffer_a_host;
  uint64_t (*usual_bytes)(const struct probe *probe); /* the largest size, if there is room */
  uint64_t (*rank_bytes)(const struct probe *probe, int rank, uint64_t size_bytes);
  bool (*check)(const struct probe *probe, struct error *error); /* may be NULL */
  bool (*measure)(struct probe *probe, struct error *error);     /* all ranks together */
  void (*show)(FILE *out, const json_t *result);
};
extern const struct probe_kind probe_bandwidth, probe_latency, probe_loaded, probe_comm, probe_gpu;
extern const struct probe_kind *const probe_kinds[PROBE_COUNT];

/* Given settings, site and `cache_bytes`, chooses the sizes, or refuses. */
bool probe_plan(struct probe *probe, struct error *error);

/* All ranks together, given settings and `comm`. Free it either way. */
bool probe_run(struct probe *probe, struct error *error);
void probe_free(struct probe *probe);

/* The rest is for the kinds. */
uint64_t probe_largest_bytes(const struct probe *probe);
int probe_place_in_host(const struct probe *probe); /* 0 for its first rank */
const struct site_host *probe_host(const struct probe *probe);
json_t *probe_describe_caches(const struct probe *probe);
void probe_warn(struct probe *probe, const char *format, ...) PRINTF_LIKE(2);

/* For kinds in which every rank has a buffer of the size, and the host's caches are shared out. */
uint64_t probe_beyond_caches_bytes(const struct probe *probe);
uint64_t probe_bytes_for_each(const struct probe *probe, int rank, uint64_t size_bytes);

/* Judges the largest size: as one rank's `alone`, or as that of all a host's ranks together. */
void probe_warn_if_cached(struct probe *probe, bool alone);

/* Every buffer of every probe comes from here. All ranks together: it maps the arena that has been
 * measured, which may be empty, and touches every page. The least share of a buffer that any rank
 * got in huge pages is recorded if they were asked for. Unmap it either way. */
bool probe_map(struct probe *probe, struct arena *arena, bool huge_pages, struct error *error);
bool probe_has_huge_pages(const struct probe *probe);

/* All ranks together. `ok` says whether this rank's data verified. */
bool probe_vouch(struct probe *probe, bool ok, struct error *error);

/* All ranks together, but only what the first of each host gives counts. Lists each `summary` under
 * `hosts`, and puts the slowest host's name and `detail` in the result. Takes both references. */
bool probe_compare_hosts(struct probe *probe, double slowness, json_t *summary, json_t *detail,
                         struct error *error);

/* Links the buffer, and brings the caches to the state in which going round keeps them. */
struct chase probe_start_chase(struct probe *probe, enum chase_order order, void *buffer,
                               uint64_t bytes);

#endif
