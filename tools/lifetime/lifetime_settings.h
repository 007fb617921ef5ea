/* The inputs of `trainmem lifetime`: its own keys, and those of a scenario that describe memory. */
#pragma once

#include "fault/inject/fit_table.h"
#include "memory/dram/geometry.h"
#include "run/scenario/arguments.h"

enum { LIFETIME_MAX_YEARS = 100, DAYS_PER_YEAR = 365, HOURS_PER_DAY = 24 };

extern const struct option_table lifetime_options;

/* Every key that `lifetime` takes, a scenario's included. The list ends with NULL. */
extern const char *const lifetime_keys[];

struct lifetime_settings {
  struct path table_name;
  double years;
  int64_t devices;
  uint64_t fleet, read_every_ns;

  struct fit_table table;
  struct dram dram;
  int dram_preset;
  uint64_t scrub_ns;             /* 0 for off */
  uint64_t retire, spare_frames; /* `retire` is 0 for off */
  uint64_t seed, trials;
};

/* Applies the scenario file and then the overrides. Keys that were typed but that the other keys
 * leave without effect get a sentence in `warnings`, a JSON array. */
bool lifetime_settings_load(struct lifetime_settings *settings, const struct arguments *arguments,
                            json_t *warnings, struct error *error);

static inline double lifetime_hours(const struct lifetime_settings *settings) {
  return settings->years * DAYS_PER_YEAR * HOURS_PER_DAY;
}

/* The mean number of faults that one chip has in a lifetime. */
static inline double lifetime_faults_per_chip(const struct lifetime_settings *settings) {
  return settings->table.total * 1e-9 * lifetime_hours(settings);
}

/* The chips of a module. The last module has fewer if `devices` does not fill it. */
static inline uint64_t lifetime_module_chips(const struct lifetime_settings *settings) {
  return settings->dram.chips * settings->dram.shape.ranks;
}
