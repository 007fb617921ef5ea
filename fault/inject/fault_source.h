/* A source of faults: one entry of the scenario's fault list, checked, and with its FIT table,
 * replay file or error log read. */
#pragma once

#include "fault/inject/fault_trace.h"
#include "fault/inject/fit_table.h"
#include "fault/inject/targets.h"
#include "memory/dram/geometry.h"

struct fault_source {
  const struct fault_spec *spec;
  struct targets targets;
  struct rate rate; /* the entry's own, or its table's */
  struct fit_table table;
  uint64_t devices;
  double acceleration, per_hour; /* of the table, over all the devices */
  struct fault_trace trace;
  bool kinds[FAULT_KINDS][2]; /* whether it can give each kind: transient, then permanent */
};

/* The caller must free the source even after a failure. */
bool fault_source_open(struct fault_source *source, const struct fault_spec *spec,
                       const struct partition *partition, const struct dram *dram,
                       struct error *error);
void fault_source_free(struct fault_source *source);

/* Draws the kind, rank and region of the fault with this id. `random` is left ready to draw the
 * rest of its place. */
struct fault fault_source_draw(const struct fault_source *source, uint64_t id,
                               struct random *random);

/* Whether its faults come from a file, by `replay` or `log`. */
bool fault_source_has_trace(const struct fault_source *source);

/* Returns a hash of what the source's files contain, which does not depend on their paths. */
uint64_t fault_source_hash(const struct fault_source *source);

/* Returns what result.json says about the source's files, or NULL if it has none. */
json_t *fault_source_describe(const struct fault_source *source);
