/* One entry of the scenario's fault list, checked and with its files read. */
#ifndef FAULT_INJECT_SOURCE_H
#define FAULT_INJECT_SOURCE_H

#include "base/json.h"
#include "fault/inject/fit_table.h"
#include "fault/inject/script.h"
#include "fault/inject/targets.h"
#include "memory/dram/geometry.h"

struct source {
  const struct fault_spec *spec;
  struct targets targets;
  struct rate rate; /* the entry's own, or its table's */
  struct fit_table table;
  uint64_t devices;
  struct script script;
  bool kinds[FAULT_KINDS][2]; /* that it can give: transient, then permanent */
};

/* Free it either way. */
bool source_open(struct source *source, const struct fault_spec *spec,
                 const struct partition *partition, const struct dram *dram, struct error *error);
void source_free(struct source *source);

bool source_is_scripted(const struct source *source);

/* Of what its files say, wherever they are. */
uint64_t source_hash(const struct source *source);

/* What a result must say of it, or NULL if the entry says it all. */
json_t *source_describe(const struct source *source);

#endif
