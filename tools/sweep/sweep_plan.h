/* What a sweep is to run: its keys with their values, and a row for each combination. The first
 * key changes slowest, and the ranks fastest. */
#pragma once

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
  json_t *identity;     /* what a later command must match to continue this sweep */
  bool checkpoints_off; /* checkpoint.every is unset, but earlier runs had it off */
};

/* Splits "a,b,c" at commas outside brackets, braces and quotes. Free `values` even on failure. */
bool sweep_plan_split_values(const char *text, struct argv *values, struct error *error);

/* Builds the plan, and refuses mistakes that affect every row. Free the plan even on failure. */
bool sweep_plan_make(struct sweep_plan *plan, const struct arguments *arguments,
                     struct error *error);
void sweep_plan_free(struct sweep_plan *plan);

/* Refuses a number of repeats that would make too many runs. */
bool sweep_plan_check_size(const struct sweep_plan *plan, uint64_t repeat, struct error *error);

/* The echo of a row's scenario, or NULL if the row is invalid. */
json_t *sweep_plan_resolve_row(const struct sweep_plan *plan, size_t row, struct error *error);

/* Fails if the scenario file, which each run reads again, has changed since the plan was made. */
bool sweep_plan_check_unchanged(const struct sweep_plan *plan, struct error *error);

/* Adds a row's arguments for `trainmem run`, except --out. */
void sweep_plan_add_arguments(const struct sweep_plan *plan, size_t row, struct argv *command);

/* The contents of sweep.json before any run. */
json_t *sweep_plan_describe(const struct sweep_plan *plan);
