/* Where a region lies. A real tier is other memory of this machine. A modelled one is local DRAM,
 * with the latency and bandwidth of another kind imposed by memory/tier/throttle.h. */
#ifndef MEMORY_TIER_TIER_H
#define MEMORY_TIER_TIER_H

#include "base/files.h"

enum tier_kind { TIER_DRAM, TIER_NUMA, TIER_FILE, TIER_MODELLED };
extern const char *const tier_kind_names[];

struct tier_model {
  uint64_t latency_ns;
  uint64_t bytes_per_s;    /* 0 for no limit */
  uint64_t capacity_bytes; /* likewise */
  bool pooled; /* the bandwidth and capacity are of all ranks together, and not of each */
  bool copies; /* whole blocks, since it is not coherent */
};

struct tier_preset {
  const char *name;
  struct tier_model model;
  const char *source;
};
extern const struct tier_preset tier_presets[]; /* ends with a NULL name */
const struct tier_preset *tier_find_preset(const char *name);

enum { TIER_MAX_NODES = 16, TIER_MAX_WEIGHT = 255 };

/* What its kind has no use for is zero. */
struct tier {
  enum tier_kind kind;
  int node_count;
  struct tier_node {
    unsigned number, weight;
  } nodes[TIER_MAX_NODES];
  struct tier_model model;
  const struct tier_preset *preset; /* that the model began as, if any */
  struct path file;
};

/* dram, numa:N, numa:N*WEIGHT+N..., file:PATH or a preset. */
bool tier_parse(struct tier *tier, const char *text, struct error *error);

/* Gives back what tier_parse() takes, or for a model that is no preset as it stands, "modelled". */
struct path tier_name(const struct tier *tier);

bool tier_equal(const struct tier *a, const struct tier *b);
bool tier_is_preset(const struct tier *tier);

/* Whether it is a DAX device, whose memory Linux does not count as the host's. It goes by the name,
 * so that all hosts and `plan` agree. */
bool tier_is_device(const struct tier *tier);

/* About how many of `bytes` lie on a NUMA node. */
uint64_t tier_bytes_on_node(const struct tier *tier, unsigned node, uint64_t bytes);

#endif
