/* `trainmem litmus`. Under a launcher the process is one rank. Otherwise it checks its keys, starts
 * the ranks, and judges the outcomes that they saw. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "run/launch/mpi_tool.h"
#include "tools/commands.h"
#include "tools/litmus/litmus_ranks.h"

enum { DEFAULT_RUNS = 1000 };

const char *const litmus_keys[] = {
    "cache.protocol", "cache.consistency", "cache.lease", "cache.group", "link", "seed", NULL};

/* Free the scenario either way. */
static bool load(const struct arguments *arguments, struct scenario *scenario,
                 struct error *error) {
  if (!scenario_load(scenario, arguments->subject, arguments->overrides, arguments->override_count,
                     error) ||
      !scenario_check_overrides(scenario, "litmus", litmus_keys, error))
    return false;
  if (!scenario_gives(scenario, "cache.protocol"))
    scenario->protocol = PROTOCOL_DIRECTORY;
  const char *objection = coherence_why_unsupported(scenario->protocol, scenario->consistency);
  if (!objection)
    return true;
  return fail_key(scenario, "cache.consistency", error,
                  "%s cannot give %s: %s; use release, or another cache.protocol",
                  protocol_names[scenario->protocol], consistency_names[scenario->consistency],
                  objection);
}

static void warn_of_unused_keys(struct console *console, const struct scenario *scenario) {
  if (scenario_gives(scenario, "cache.lease") && !coherence_uses_leases(scenario->protocol))
    console_warning(console, "cache.lease matters only under lease-strong and lease-weak");
  if (scenario_gives(scenario, "cache.group") && scenario->protocol != PROTOCOL_HIERARCHICAL)
    console_warning(console, "cache.group matters only under hierarchical");
}

static json_t *echo_keys(const struct scenario *scenario) {
  json_t *all = scenario_echo(scenario), *ours = json_object();
  for (const char *const *key = litmus_keys; *key; key++)
    json_put(ours, *key, json_incref(json_at(all, *key)));
  json_decref(all);
  return ours;
}

static json_t *make_result(const struct scenario *scenario, int ranks, uint64_t runs,
                           const uint64_t *seen) {
  json_t *result = json_pack("{ss ss si so}", "protocol", protocol_names[scenario->protocol],
                             "consistency", consistency_names[scenario->consistency], "ranks",
                             ranks, "scenario", echo_keys(scenario));
  json_t *tests = json_object();
  for (int i = 0; i < LITMUS_TESTS; i++) {
    char outcome[96];
    litmus_describe(&litmus_tests[i], outcome, sizeof outcome);
    json_put(tests, litmus_tests[i].name,
             json_pack("{so so sb ss}", "runs", json_count(runs), "seen", json_count(seen[i]),
                       "allowed", litmus_allows(&litmus_tests[i], scenario->consistency), "outcome",
                       outcome));
  }
  json_put(result, "tests", tests);
  return result;
}

static void print_table(const struct arguments *arguments, const json_t *result) {
  (void)arguments;
  printf("%s under %s, on %" PRIu64 " ranks, without fences\n\n%-5s %-9s %8s %8s  %s\n",
         json_text_at(result, "protocol"), json_text_at(result, "consistency"),
         json_count_at(result, "ranks"), "Test", "Model", "Runs", "Seen",
         "Outcome (= stores, == loads)");
  for (int i = 0; i < LITMUS_TESTS; i++) {
    const json_t *test = json_at(json_at(result, "tests"), litmus_tests[i].name);
    printf("%-5s %-9s %8" PRIu64 " %8" PRIu64 "  %s\n", litmus_tests[i].name,
           json_is_true(json_at(test, "allowed")) ? "allows" : "forbids",
           json_count_at(test, "runs"), json_count_at(test, "seen"), json_text_at(test, "outcome"));
  }
}

static bool check_outcomes(const struct arguments *arguments, const json_t *result,
                           struct error *error) {
  (void)arguments;
  char names[64] = "";
  for (int i = 0; i < LITMUS_TESTS; i++) {
    const json_t *test = json_at(json_at(result, "tests"), litmus_tests[i].name);
    if (json_count_at(test, "seen") > 0 && !json_is_true(json_at(test, "allowed")))
      text_append(names, sizeof names, "%s%s", names[0] ? ", " : "", litmus_tests[i].name);
  }
  return !names[0] ||
         fail_damaged(error, "%s showed an outcome that %s forbids: %s",
                      json_text_at(result, "protocol"), json_text_at(result, "consistency"), names);
}

static uint64_t runs_asked(const struct arguments *arguments) {
  return arguments->trials ? arguments->trials : DEFAULT_RUNS;
}

static bool work(const struct arguments *arguments, struct console *console, struct comm *comm,
                 json_t **result, struct error *error) {
  struct scenario scenario;
  uint64_t seen[LITMUS_TESTS] = {0};
  bool ok = comm_agree(comm, load(arguments, &scenario, error), error);
  if (ok && comm->rank == 0 && !console->relayed)
    warn_of_unused_keys(console, &scenario);
  if (ok)
    ok = litmus_run(comm, &scenario, runs_asked(arguments), seen, error);
  *result = ok ? make_result(&scenario, comm->ranks, runs_asked(arguments), seen) : NULL;
  scenario_free(&scenario);
  return ok;
}

static const struct mpi_tool litmus_tool = {
    .subject = "the tests", .work = work, .finish = check_outcomes, .print = print_table};

/* The ranks are given the keys' values and not the scenario file, which may be a pipe. */
static void add_rank_arguments(struct argv *words, const struct scenario *scenario, uint64_t runs) {
  json_t *values = echo_keys(scenario);
  for (const char *const *key = litmus_keys; *key; key++) {
    char *text = json_dumps(json_at(values, *key), JSON_ENCODE_ANY);
    argv_add_format(words, "%s=%s", *key, text);
    free(text);
  }
  argv_add_format(words, "--trials=%" PRIu64, runs);
  json_decref(values);
}

int litmus_command(const struct arguments *arguments, struct console *console) {
  if (comm_launched() || console->relayed)
    return mpi_tool_rank_main(&litmus_tool, arguments);
  struct scenario scenario;
  struct mpirun mpirun;
  struct error error;
  if (!load(arguments, &scenario, &error) ||
      !mpi_tool_open_local(&mpirun, LITMUS_THREADS, &error)) {
    scenario_free(&scenario);
    return console_error(console, &error);
  }
  struct argv words = {0};
  add_rank_arguments(&words, &scenario, runs_asked(arguments));
  warn_of_unused_keys(console, &scenario);
  int code = mpi_tool_launch(&litmus_tool, arguments, &mpirun, LITMUS_THREADS, &words);
  argv_free(&words);
  mpirun_free(&mpirun);
  scenario_free(&scenario);
  return code;
}
