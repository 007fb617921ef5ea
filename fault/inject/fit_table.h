/* Fault rates by kind, in FIT: failures in 10^9 hours of one chip. */
#pragma once

#include "base/random.h"
#include "fault/inject/fault.h"

struct fit_table {
  char source[256];
  double fit[FAULT_KINDS][2]; /* transient, then permanent */
  double total;
};

/* `name` is a built-in table, or a YAML or JSON file like configs/tables/jaguar.yaml. */
bool fit_table_load(struct fit_table *table, const char *name, struct error *error);

/* Draws the fault's kind and whether it is permanent, in proportion to the table's rates. */
void fit_table_draw(const struct fit_table *table, struct random *random, struct fault *fault);
