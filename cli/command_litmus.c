/* `litmus` is a rank if a launcher started it. Otherwise it checks its keys and starts the ranks.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "cli/command.h"
#include "report/export/result.h"
#include "run/job/site.h"
#include "run/launch/tool_launch.h"
#include "run/scenario/scenario.h"
#include "tools/litmus/litmus_ranks.h"

enum { USUAL_RUNS = 1000, MOST_RANKS = 64 };

const char *const litmus_keys[] = {
    "cache.protocol", "cache.consistency", "cache.lease", "cache.group", "link", "seed", NULL};

static bool refuse_key(const char *key, struct error *error) {
  char keys[128] = "";
  text_append_list(keys, sizeof keys, litmus_keys);
  return fail_input(error, "%s: has no effect on `litmus`, which takes only %s", key, keys);
}

/* A scenario file is for other commands too, but a key that was typed here must count. */
static bool check_overrides(const struct arguments *arguments, struct error *error) {
  struct scenario typed;
  bool ok = scenario_load(&typed, NULL, arguments->overrides, arguments->override_count, error) &&
            (typed.fault_count == 0 || refuse_key("faults", error));
  for (size_t i = 0; ok && i < scenario_options.count; i++) {
    const char *key = scenario_options.options[i].key;
    ok = !scenario_gives(&typed, key) || text_find(litmus_keys, key) >= 0 || refuse_key(key, error);
  }
  scenario_free(&typed);
  return ok;
}

/* Free the scenario either way. */
static bool load(const struct arguments *arguments, struct scenario *scenario,
                 struct error *error) {
  if (!scenario_load(scenario, arguments->subject, arguments->overrides, arguments->override_count,
                     error) ||
      !check_overrides(arguments, error))
    return false;
  if (!scenario_gives(scenario, "cache.protocol"))
    scenario->protocol = PROTOCOL_DIRECTORY;
  const char *objection = coherence_objection(scenario->protocol, scenario->consistency);
  return !objection || fail_key(scenario, "cache.consistency", error,
                                "%s cannot give %s: %s; use release, or another cache.protocol",
                                protocol_names[scenario->protocol],
                                consistency_names[scenario->consistency], objection);
}

static void warn_of_idle_keys(struct console *console, const struct scenario *scenario) {
  if (scenario_gives(scenario, "cache.lease") && scenario->protocol != PROTOCOL_LEASE_STRONG &&
      scenario->protocol != PROTOCOL_LEASE_WEAK)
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

static void show_table(const json_t *result) {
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

static bool judge(const json_t *result, struct error *error) {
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

static int show(const struct arguments *arguments, struct console *console, json_t *result) {
  struct error error = {CODE_OK, ""};
  (void)arguments;
  if (!judge(result, &error)) {
    result_set_failure(result, &error);
    fprintf(stderr, "trainmem: %s\n", error.message);
  }
  (console->json ? console_json : show_table)(result);
  return error.code;
}

static bool run_tests(struct comm *comm, const struct scenario *scenario, uint64_t runs,
                      json_t **result, struct error *error) {
  struct site site = {0};
  int group_of[MOST_RANKS];
  uint64_t seen[LITMUS_TESTS];
  if (comm->ranks < LITMUS_THREADS || comm->ranks > MOST_RANKS)
    return fail_input(error, "`litmus` needs %d to %d ranks, not %d; by itself it starts its own",
                      LITMUS_THREADS, MOST_RANKS, comm->ranks);
  bool ok = site_discover(&site, comm, 0, error);
  for (int rank = 0; ok && rank < comm->ranks; rank++)
    group_of[rank] = scenario->group > 0 ? (int)(rank / scenario->group) : site.host_of[rank];
  site_free(&site);
  const struct litmus_options options = {.protocol = scenario->protocol,
                                         .model = scenario->consistency,
                                         .lease = scenario->lease,
                                         .seed = scenario->seed,
                                         .runs = runs,
                                         .group_of = group_of};
  comm->link = scenario->link;
  ok = ok && litmus_run(comm, &options, seen, error);
  *result = ok ? make_result(scenario, comm->ranks, runs, seen) : NULL;
  return ok;
}

static uint64_t runs_asked(const struct arguments *arguments) {
  return arguments->trials ? arguments->trials : USUAL_RUNS;
}

static bool work(const struct arguments *arguments, struct console *console, struct comm *comm,
                 json_t **result, struct error *error) {
  struct scenario scenario;
  bool ok = comm_agree(comm, load(arguments, &scenario, error), error);
  if (ok && comm->rank == 0 && !console->relayed)
    warn_of_idle_keys(console, &scenario);
  ok = ok && run_tests(comm, &scenario, runs_asked(arguments), result, error);
  scenario_free(&scenario);
  return ok;
}

/* The ranks are given values, and not the file, which may be a pipe. */
static bool start_ranks(struct console *console, const struct scenario *scenario, uint64_t runs,
                        json_t **result, struct error *error) {
  struct argv settings = {0};
  json_t *values = echo_keys(scenario);
  for (const char *const *key = litmus_keys; *key; key++) {
    char *text = json_dumps(json_at(values, *key), JSON_ENCODE_ANY);
    settings.failed |= !text;
    argv_add_format(&settings, "%s=%s", *key, text ? text : "");
    free(text);
  }
  argv_add_format(&settings, "--trials=%" PRIu64, runs);
  warn_of_idle_keys(console, scenario);
  const struct tool tool = {"litmus", "the tests", LITMUS_THREADS, NULL, &settings};
  bool ok = settings.failed ? fail_memory(error) : tool_launch(console, &tool, result, error);
  argv_free(&settings);
  json_decref(values);
  return ok;
}

int command_litmus(const struct arguments *arguments) {
  struct console console = arguments_console(arguments);
  if (comm_launched() || console.relayed)
    return tool_serve(arguments, &(struct tool_rank){work, show});
  struct scenario scenario;
  struct error error;
  json_t *result = NULL;
  bool ok = load(arguments, &scenario, &error) &&
            start_ranks(&console, &scenario, runs_asked(arguments), &result, &error);
  int code = ok ? show(arguments, &console, result) : console_error(&console, &error);
  json_decref(result);
  scenario_free(&scenario);
  return code;
}
