/* Fault rates by kind, in FIT: failures in 10^9 hours of one chip. */
#pragma once

#include "base/random.h"
#include "fault/inject/fault.h"

enum { FIT_MAX_LANES = 4 };

struct fit_table {
  char source[256];
  double fit[FAULT_KINDS][2]; /* transient, then permanent */
  /* The parts of each of those rates, by the lanes that the fault keeps to; 0 is the whole chip. */
  double by_lanes[FAULT_KINDS][2][FIT_MAX_LANES + 1];
  double total;
};

/* `name` is a built-in table, or a YAML or JSON file like configs/tables/jaguar.yaml. */
bool fit_table_load(struct fit_table *table, const char *name, struct error *error);

/* Draws the fault's kind, its lanes and whether it is permanent, in proportion to the table's
 * rates. */
void fit_table_draw(const struct fit_table *table, struct random *random, struct fault *fault);

/* Identifies the rates in a stored run. It does not change when kinds of fault are added. */
uint64_t fit_table_hash(const struct fit_table *table);
