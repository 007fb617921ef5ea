/* Memory tiers: where a region lies. A real tier is other memory of this machine. A modelled one is
 * local DRAM, with the latency and bandwidth of another kind imposed by memory/tier/throttle.h. */
#pragma once

#include "base/files.h"

enum tier_kind { TIER_DRAM, TIER_NUMA, TIER_FILE, TIER_MODELLED };
extern const char *const tier_kind_names[];

struct tier_model {
  uint64_t latency_ns;
  uint64_t bytes_per_s;    /* 0 for no limit */
  uint64_t capacity_bytes; /* likewise */
  bool pooled;             /* all ranks share the bandwidth and the capacity */
  bool copies;             /* it is not coherent, so it copies whole blocks */
};

struct tier_preset {
  const char *name;
  struct tier_model model;
  const char *source;
};
extern const struct tier_preset tier_presets[]; /* ends with a NULL name */
const struct tier_preset *tier_find_preset(const char *name);

enum { TIER_MAX_NODES = 16, TIER_MAX_WEIGHT = 255 };

/* Members that do not apply to the kind are zero. */
struct tier {
  enum tier_kind kind;
  int node_count;
  struct tier_node {
    unsigned number, weight;
  } nodes[TIER_MAX_NODES];
  struct tier_model model;
  const struct tier_preset *preset; /* the preset that `model` started from, or NULL */
  struct path file;
};

/* Parses dram, numa:N, numa:N*WEIGHT+N..., file:PATH or a preset. */
bool tier_parse(struct tier *tier, const char *text, struct error *error);

/* The text that tier_parse() takes, or "modelled" for a model that is not an unchanged preset. */
struct path tier_name(const struct tier *tier);

bool tier_equal(const struct tier *a, const struct tier *b);
bool tier_is_preset(const struct tier *tier);

/* Whether the tier is a DAX device, whose memory Linux does not count as the host's. Only the path
 * is looked at, so that all hosts and `plan` agree. */
bool tier_is_device(const struct tier *tier);

/* About how many of `bytes` lie on a NUMA node. */
uint64_t tier_bytes_on_node(const struct tier *tier, unsigned node, uint64_t bytes);
