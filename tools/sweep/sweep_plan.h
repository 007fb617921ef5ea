/* What a sweep is to run: its keys with their values, and a row for each combination. The first
 * key changes slowest, and the ranks fastest. */
#ifndef TOOLS_SWEEP_SWEEP_PLAN_H
#define TOOLS_SWEEP_SWEEP_PLAN_H

#include "run/launch/argv.h"
#include "run/scenario/arguments.h"

struct sweep_key {
  char name[160];
  struct argv values;
};

struct sweep_plan {
  const struct arguments *arguments;
  struct sweep_key *keys; /* the scenario's, then "ranks" if --ranks is given */
  size_t key_count;
  size_t rows;
  json_t *identity;     /* what another command must share with this one to carry it on */
  bool checkpoints_off; /* the command leaves them unset, but the runs so far had them off */
};

/* Splits at the commas that are outside brackets, braces and quotes. Free `values` either way. */
bool sweep_split(const char *text, struct argv *values, struct error *error);

/* Refuses what is wrong for every row. Free the plan either way. */
bool sweep_plan_make(struct sweep_plan *plan, const struct arguments *arguments,
                     struct error *error);
void sweep_plan_free(struct sweep_plan *plan);

bool sweep_plan_check_size(const struct sweep_plan *plan, uint64_t repeat, struct error *error);

/* The scenario of a row, with every key. NULL if it is refused. */
json_t *sweep_plan_resolve_row(const struct sweep_plan *plan, size_t row, struct error *error);

/* Each run reads the scenario for itself, so it must stay as it was. */
bool sweep_plan_check_unchanged(const struct sweep_plan *plan, struct error *error);

/* Adds what follows `trainmem run` for a row, but for --out. */
void sweep_plan_add_arguments(const struct sweep_plan *plan, size_t row, struct argv *command);

/* sweep.json, with no run done. */
json_t *sweep_plan_describe(const struct sweep_plan *plan);

#endif
