/* `probe` is a rank if a launcher started it. Otherwise it measures alone, or checks all it can and
 * starts the ranks. */
#include "base/numbers.h"
#include "base/text.h"
#include "cli/command.h"
#include "report/export/probe_file.h"
#include "report/export/result.h"
#include "run/launch/mpirun.h"
#include "run/launch/tool_launch.h"
#include "tools/probe/probe.h"

static bool load(const struct arguments *arguments, struct probe *probe, struct error *error) {
  return probe_settings_load(&probe->settings, arguments->subject, arguments->overrides,
                             arguments->override_count, error);
}

static bool check_out(const struct arguments *arguments, struct error *error) {
  return !arguments->out[0] || probe_file_check(arguments->out, error);
}

/* A result that could not be saved is still shown. */
static int show(const struct arguments *arguments, struct console *console, json_t *result) {
  struct error error = {CODE_OK, ""};
  if (arguments->out[0] && !probe_file_save(arguments->out, result, &error)) {
    result_set_failure(result, &error);
    fprintf(stderr, "trainmem: %s\n", error.message);
  }
  if (console->json)
    console_json(result);
  else
    probe_kinds[text_find(probe_names, arguments->subject)]->show(stdout, result);
  return error.code;
}

static bool work(const struct arguments *arguments, struct console *console, struct comm *comm,
                 json_t **result, struct error *error) {
  struct probe probe = {.comm = comm};
  (void)console;
  bool ok = load(arguments, &probe, error) && (comm->rank > 0 || check_out(arguments, error));
  ok = comm_agree(comm, ok, error) && probe_run(&probe, error);
  *result = ok ? json_incref(probe.result) : NULL;
  probe_free(&probe);
  return ok;
}

static int usual_ranks(const struct probe *probe) {
  const struct probe_kind *kind = probe_kinds[probe->settings.id];
  struct host_facts facts;
  host_examine(&facts);
  uint64_t cores = min_u64(min_u64(facts.cores, facts.allowed_cpus), kind->most_usual_ranks);
  return (int)max_u64(cores, kind->least_ranks + probe->settings.servers);
}

/* Ranks that may be on other hosts judge for themselves, still before anything is written. */
static bool check_here(struct probe *probe, int ranks, struct error *error) {
  int isa = probe->settings.isa;
  caches_examine(&probe->caches);
  probe->cache_bytes = caches_largest_bytes(&probe->caches);
  return (isa < 0 || isa_available(isa) ||
          fail_input(error, "isa: this processor has no %s; use auto or %s", isa_names[isa],
                     isa_names[isa_best()])) &&
         site_imagine(&probe->site, ranks, error) && probe_plan(probe, error);
}

static bool start_ranks(const struct arguments *arguments, struct console *console,
                        struct probe *probe, json_t **result, struct error *error) {
  struct argv mpi_args = {0};
  struct argv settings = {0};
  const struct tool tool = {"probe", "the probe",
                            arguments->ranks ? arguments->ranks : usual_ranks(probe),
                            arguments->ranks ? &mpi_args : NULL, &settings};
  if (!arguments->ranks && arguments->flags & FLAG_MPI_ARGS)
    return fail_input(error, "--mpi-args needs --ranks, to say how many ranks there are to place");
  argv_add(&settings, arguments->subject);
  for (size_t i = 0; i < arguments->override_count; i++)
    argv_add(&settings, arguments->overrides[i]);
  bool ok = mpirun_split(arguments->mpi_args, &mpi_args, error) && check_out(arguments, error) &&
            ((arguments->ranks && !mpirun_stays_local(&mpi_args)) ||
             check_here(probe, tool.ranks, error)) &&
            tool_launch(console, &tool, result, error);
  argv_free(&settings);
  argv_free(&mpi_args);
  return ok;
}

int command_probe(const struct arguments *arguments) {
  static const struct tool_rank as_rank = {work, show};
  struct console console = arguments_console(arguments);
  struct probe probe = {0};
  struct error error;
  json_t *result = NULL;
  if (comm_launched() || console.relayed)
    return tool_serve(arguments, &as_rank);
  if (!load(arguments, &probe, &error))
    return console_error(&console, &error);
  if (!arguments->ranks && probe_kinds[probe.settings.id]->least_ranks == 1)
    return tool_serve(arguments, &as_rank);
  int code = start_ranks(arguments, &console, &probe, &result, &error)
                 ? show(arguments, &console, result)
                 : console_error(&console, &error);
  json_decref(result);
  probe_free(&probe);
  return code;
}
