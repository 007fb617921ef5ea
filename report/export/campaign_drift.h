/* How far a campaign's trials ended from the fault-free run, beside how far other seeds end from
 * it.
 */
#pragma once

#include "base/json_util.h"

struct drift {
  double weights; /* relative, in the L2 norm */
  double loss;    /* less the fault-free loss */
};

/* Of the trials that completed with a changed state. Start from zeroes, and free `list`. */
struct drifts {
  struct drift *list;
  size_t count;
};

void drifts_add(struct drifts *drifts, const json_t *line);

/* Returns a result's `drift` section. */
json_t *drifts_describe(const struct drifts *drifts, const struct drift *seeds, size_t seed_count);
