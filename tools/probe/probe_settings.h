/* What a user can ask of a probe. Each has a table of its own, of just the keys that affect it. */
#ifndef TOOLS_PROBE_PROBE_SETTINGS_H
#define TOOLS_PROBE_PROBE_SETTINGS_H

#include "base/units.h"
#include "run/scenario/option.h"

enum probe_id { PROBE_BANDWIDTH, PROBE_LATENCY, PROBE_LOADED, PROBE_COMM, PROBE_GPU, PROBE_COUNT };
extern const char *const probe_names[PROBE_COUNT + 1];
extern const struct option_table probe_options[PROBE_COUNT];

enum { PROBE_MOST_TRIALS = 1000, PROBE_MOST_KEYS = 24 };

/* A field whose key the probe lacks is 0. */
struct probe_settings {
  enum probe_id id;
  struct amount size, max_size;
  uint64_t min_bytes;
  double per_doubling;
  uint64_t trial_ns, trials;
  int kernel; /* -1 for all */
  int isa;    /* -1 for the best that there is */
  int64_t channels;
  double speed;
  uint64_t channel_bits;
  uint64_t stride_bytes, seed, levels, servers;
  struct link link;
  struct tier tier;
  bool huge_pages, bind;
  bool given[PROBE_MOST_KEYS];
};

/* `name` is the probe's, and may be NULL. */
bool probe_settings_load(struct probe_settings *settings, const char *name, char *const *overrides,
                         size_t override_count, struct error *error);

bool probe_settings_give(const struct probe_settings *settings, const char *key);
json_t *probe_settings_echo(const struct probe_settings *settings);

#endif
