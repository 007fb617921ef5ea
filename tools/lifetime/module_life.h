/* One memory module as it ages: the faults that it has, until the scrubber clears them, their pages
 * are retired, or the module fails and is replaced. */
#pragma once

#include "tools/lifetime/faulty_reads.h"
#include "tools/lifetime/lifetime_settings.h"

struct module_life {
  const struct lifetime_settings *settings;
  struct faulty_reader reader;
  bool can_fail_alone[FAULT_KINDS][FIT_MAX_LANES + 1]; /* by kind and lanes */
  uint64_t ranks;
  uint64_t spare_frames; /* that are left */
  struct footprint *footprints;
  double *gone_h; /* for each of those, the hour at which it goes away */
  size_t count, capacity;
};

void module_life_open(struct module_life *module, const struct lifetime_settings *settings);
void module_life_close(struct module_life *module);

/* Starts again with a module of this many DRAM ranks that has no faults. */
void module_life_renew(struct module_life *module, uint64_t ranks);

/* Adds the fault that `id` draws from the table, at an hour no earlier than that of the last one.
 * If it makes a read fail, the module is replaced. */
struct failure module_life_add_fault(struct module_life *module, uint64_t id, double now_h);
