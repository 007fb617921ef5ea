#include "tools/sweep/sweep_plan.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/heap.h"
#include "base/json_diff.h"
#include "base/text.h"
#include "base/units.h"
#include "report/export/sweep_result.h"
#include "run/launch/mpirun.h"
#include "run/scenario/scenario.h"

/* The number of runs is limited because all of sweep.json is rewritten after each. */
enum { MAX_RUNS = 10000, MAX_RANKS = 1 << 20 };

#define NO_ROW SIZE_MAX /* stands for the scenario file alone, with no overrides */

/* The quote that closes the one at `at`, or NULL. */
static const char *closing_quote(const char *at) {
  char quote = *at;
  for (at++; *at; at++) {
    bool escape = quote == '"' ? at[0] == '\\' && at[1] : at[0] == quote && at[1] == quote;
    if (escape)
      at++;
    else if (*at == quote)
      return at;
  }
  return NULL;
}

/* Finds the end of the first value. This knows only as much YAML as that takes, since each run
 * parses its own values. A quote counts only where a scalar may begin, so bob's.bin is an unquoted
 * path. */
static bool find_end(const char *text, const char **end, struct error *error) {
  char closers[DOCUMENT_MAX_DEPTH];
  size_t depth = 0;
  char before = ',';
  const char *at = text;
  for (; *at && (*at != ',' || depth > 0); at++) {
    if (strchr("'\"", *at) && strchr(depth > 0 ? "[{,:" : ",", before)) {
      at = closing_quote(at);
      if (!at)
        return fail_input(error, "a quote in '%.60s' is never closed", text);
    } else if (strchr("[{", *at)) {
      if (depth == sizeof closers)
        return fail_input(error, "a value is nested more than %zu deep", depth);
      closers[depth++] = *at == '[' ? ']' : '}';
    } else if (strchr("]}", *at)) {
      if (depth == 0 || closers[depth - 1] != *at)
        return fail_input(error, "a '%c' in '%.60s' closes nothing", *at, text);
      depth--;
    }
    if (!isspace((unsigned char)*at))
      before = *at;
  }
  *end = at;
  return depth == 0 || fail_input(error, "'%.60s' lacks a '%c'", text, closers[depth - 1]);
}

static bool add_value(struct argv *values, const char *start, const char *end,
                      struct error *error) {
  while (start < end && isspace((unsigned char)*start))
    start++;
  while (start < end && isspace((unsigned char)end[-1]))
    end--;
  if (start == end)
    return fail_input(error, "value %zu is empty", values->count + 1);
  argv_add_format(values, "%.*s", (int)(end - start), start);
  return true;
}

bool sweep_plan_split_values(const char *text, struct argv *values, struct error *error) {
  for (const char *end = NULL;; text = end + 1) {
    if (!find_end(text, &end, error) || !add_value(values, text, end, error))
      return false;
    if (!*end)
      return true;
  }
}

static const char *value_in(const struct sweep_plan *plan, size_t row, size_t key) {
  for (size_t later = key + 1; later < plan->key_count; later++)
    row /= plan->keys[later].values.count;
  const struct argv *values = &plan->keys[key].values;
  return values->items[row % values->count];
}

/* The row's --ranks, or NULL for one rank without MPI. */
static const char *ranks_in(const struct sweep_plan *plan, size_t row) {
  size_t key = plan->arguments->override_count;
  return key < plan->key_count ? value_in(plan, row, key) : NULL;
}

static bool check_distinct(const struct argv *values, struct error *error) {
  for (size_t i = 0; i < values->count && i < MAX_RUNS; i++)
    for (size_t earlier = 0; earlier < i; earlier++)
      if (strcmp(values->items[i], values->items[earlier]) == 0)
        return fail_input(error, "%.60s is there twice; --repeat runs each value again",
                          values->items[i]);
  return true;
}

static bool add_key(struct sweep_plan *plan, const char *word, struct error *error) {
  struct sweep_key *key = &plan->keys[plan->key_count++];
  const char *sign = strchr(word, '=');
  text_format(key->name, sizeof key->name, "%.*s", (int)(sign - word), word);
  if (strcmp(key->name, "ranks") == 0)
    return fail_input(error, "ranks is not a key; write --ranks %.60s", sign + 1);
  for (const struct sweep_key *earlier = plan->keys; earlier < key; earlier++)
    if (strcmp(earlier->name, key->name) == 0)
      return fail_input(error, "%s: is given twice; list its values once, as %s=a,b", key->name,
                        key->name);
  return (sweep_plan_split_values(sign + 1, &key->values, error) &&
          check_distinct(&key->values, error)) ||
         fail_within(error, "%s: ", key->name);
}

static bool add_ranks(struct sweep_plan *plan, const char *list, struct error *error) {
  struct sweep_key *key = &plan->keys[plan->key_count++];
  struct argv given = {0};
  bool ok = sweep_plan_split_values(list, &given, error);
  text_format(key->name, sizeof key->name, "ranks");
  for (size_t i = 0; ok && i < given.count; i++) {
    uint64_t ranks = 0;
    ok = (parse_count(given.items[i], &ranks, error) && ranks >= 1 && ranks <= MAX_RANKS) ||
         fail_input(error, "'%.60s' is not a whole number from 1 to %d", given.items[i], MAX_RANKS);
    argv_add_format(&key->values, "%" PRIu64, ranks);
  }
  argv_free(&given);
  return (ok && check_distinct(&key->values, error)) || fail_within(error, "--ranks: ");
}

static bool check_mpi_args(const struct arguments *arguments, struct error *error) {
  struct argv words = {0};
  if (arguments->flags & FLAG_MPI_ARGS && !arguments->rank_list[0])
    return fail_input(error, "--mpi-args applies only when the runs start MPI: give --ranks too");
  bool ok = mpirun_split(arguments->mpi_args, &words, error);
  argv_free(&words);
  return ok;
}

static bool count_rows(struct sweep_plan *plan, struct error *error) {
  double rows = 1;
  for (size_t i = 0; i < plan->key_count; i++)
    rows *= (double)plan->keys[i].values.count;
  if (rows > MAX_RUNS)
    return fail_input(error,
                      "these values make %.15g combinations, and a sweep has at most %d runs; "
                      "divide it into several",
                      rows, MAX_RUNS);
  plan->rows = (size_t)rows;
  return true;
}

bool sweep_plan_check_size(const struct sweep_plan *plan, uint64_t repeat, struct error *error) {
  return repeat <= MAX_RUNS / plan->rows ||
         fail_input(error,
                    "--repeat: a sweep has at most %d runs, so %zu combinations allow %zu repeats",
                    MAX_RUNS, plan->rows, MAX_RUNS / plan->rows);
}

static void add_overrides(const struct sweep_plan *plan, size_t row, struct argv *words) {
  if (plan->checkpoints_off) /* first, so that a key of the sweep's own wins */
    argv_add(words, "checkpoint.every=off");
  for (size_t i = 0; i < plan->arguments->override_count; i++)
    argv_add_format(words, "%s=%s", plan->keys[i].name, value_in(plan, row, i));
}

json_t *sweep_plan_resolve_row(const struct sweep_plan *plan, size_t row, struct error *error) {
  struct argv overrides = {0};
  struct scenario scenario = {0};
  if (row != NO_ROW)
    add_overrides(plan, row, &overrides);
  bool ok =
      scenario_load(&scenario, plan->arguments->subject, overrides.items, overrides.count, error);
  json_t *echo = ok ? scenario_echo(&scenario) : NULL;
  scenario_free(&scenario);
  argv_free(&overrides);
  return echo;
}

/* Fails only if every row is invalid, since a bad value costs only its own rows. The error is that
 * of an unknown key if there is one, as the likeliest cause. */
static bool check_any_row_valid(const struct sweep_plan *plan, struct error *error) {
  bool any = false;
  for (size_t row = 0; row < plan->rows; row++) {
    struct error refusal;
    json_t *echo = sweep_plan_resolve_row(plan, row, &refusal);
    any |= echo != NULL;
    if (!echo && (row == 0 || strstr(refusal.message, "unknown key")))
      *error = refusal;
    json_decref(echo);
  }
  return any;
}

static json_t *values_of(const struct sweep_key *key) {
  json_t *values = json_array();
  for (size_t i = 0; i < key->values.count; i++)
    json_array_append_new(values, json_text(key->values.items[i]));
  return values;
}

static bool build_identity(struct sweep_plan *plan, struct error *error) {
  json_t *scenario = sweep_plan_resolve_row(plan, NO_ROW, error);
  if (!scenario)
    return false;
  json_t *keys = json_object();
  for (size_t i = 0; i < plan->key_count; i++)
    json_object_set_new(keys, plan->keys[i].name, values_of(&plan->keys[i]));
  plan->identity = json_pack("{ss so so so}", "version", TRAINMEM_VERSION, "keys", keys, "mpi_args",
                             json_text(plan->arguments->mpi_args), "scenario", scenario);
  return check_any_row_valid(plan, error);
}

bool sweep_plan_make(struct sweep_plan *plan, const struct arguments *arguments,
                     struct error *error) {
  *plan = (struct sweep_plan){.arguments = arguments};
  plan->keys = heap_calloc(arguments->override_count + 1, sizeof *plan->keys);
  bool ok = true;
  for (size_t i = 0; ok && i < arguments->override_count; i++)
    ok = add_key(plan, arguments->overrides[i], error);
  return ok && (!arguments->rank_list[0] || add_ranks(plan, arguments->rank_list, error)) &&
         check_mpi_args(arguments, error) && count_rows(plan, error) &&
         sweep_plan_check_size(plan, arguments->repeat, error) &&
         scenario_check_rereadable(arguments->subject, "run", error) && build_identity(plan, error);
}

void sweep_plan_free(struct sweep_plan *plan) {
  for (size_t i = 0; i < plan->key_count; i++)
    argv_free(&plan->keys[i].values);
  free(plan->keys);
  json_decref(plan->identity);
  *plan = (struct sweep_plan){0};
}

bool sweep_plan_check_unchanged(const struct sweep_plan *plan, struct error *error) {
  json_t *now = sweep_plan_resolve_row(plan, NO_ROW, error);
  bool same = now && json_diff_equal(now, json_at(plan->identity, "scenario"));
  json_decref(now);
  return same || fail_input(error, "%s has changed since the sweep began; put it back to carry on",
                            plan->arguments->subject);
}

void sweep_plan_add_arguments(const struct sweep_plan *plan, size_t row, struct argv *command) {
  if (plan->arguments->subject)
    argv_add(command, plan->arguments->subject);
  add_overrides(plan, row, command);
  if (ranks_in(plan, row))
    argv_add_format(command, "--ranks=%s", ranks_in(plan, row));
  if (plan->arguments->mpi_args[0])
    argv_add_format(command, "--mpi-args=%s", plan->arguments->mpi_args);
}

static json_t *describe_row(const struct sweep_plan *plan, size_t index) {
  const char *ranks = ranks_in(plan, index);
  json_t *values = json_object();
  for (size_t i = 0; i < plan->key_count; i++)
    if (plan->keys[i].values.count > 1)
      json_object_set_new(values, plan->keys[i].name, json_text(value_in(plan, index, i)));
  json_t *row = json_pack("{so so}", "values", values, "ranks",
                          json_count(ranks ? strtoull(ranks, NULL, 10) : 1));
  sweep_summarise_row(row);
  json_put(row, "runs", json_array());
  return row;
}

json_t *sweep_plan_describe(const struct sweep_plan *plan) {
  json_t *axes = json_array();
  json_t *rows = json_array();
  for (const struct sweep_key *key = plan->keys; key < plan->keys + plan->key_count; key++)
    if (key->values.count > 1)
      json_array_append_new(
          axes, json_pack("{so so}", "key", json_text(key->name), "values", values_of(key)));
  for (size_t row = 0; row < plan->rows; row++)
    json_array_append_new(rows, describe_row(plan, row));
  return json_pack("{si ss ss sn sn si sn so so sO}", "schema", SWEEP_SCHEMA, "kind", "sweep",
                   "status", "running", "exit_code", "error", "repeat", 1, "in_hand", "axes", axes,
                   "rows", rows, "identity", plan->identity);
}
