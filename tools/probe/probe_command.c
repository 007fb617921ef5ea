/* `trainmem probe`. Under a launcher the process is one rank. Otherwise it measures by itself, or
 * checks what it can and starts the ranks. */
#include "base/numbers.h"
#include "base/text.h"
#include "report/export/probe_file.h"
#include "run/launch/mpi_tool.h"
#include "tools/commands.h"
#include "tools/probe/probe_run.h"

static bool load(const struct arguments *arguments, struct probe *probe, struct error *error) {
  return probe_settings_load(&probe->settings, arguments->subject, arguments->overrides,
                             arguments->override_count, error);
}

static bool check_out(const struct arguments *arguments, struct error *error) {
  return !arguments->out[0] || probe_file_check(arguments->out, error);
}

static bool save(const struct arguments *arguments, const json_t *result, struct error *error) {
  return !arguments->out[0] || probe_file_save(arguments->out, result, error);
}

static void print(const struct arguments *arguments, const json_t *result) {
  probe_kinds[text_find(probe_names, arguments->subject)]->show(stdout, result);
}

static bool work(const struct arguments *arguments, struct console *console, struct comm *comm,
                 json_t **result, struct error *error) {
  struct probe probe = {.comm = comm};
  (void)console;
  bool ok = load(arguments, &probe, error) && (comm->rank > 0 || check_out(arguments, error));
  ok = comm_agree(comm, ok, error);
  if (ok)
    ok = probe_run(&probe, error);
  *result = ok ? json_incref(probe.result) : NULL;
  probe_free(&probe);
  return ok;
}

static const struct mpi_tool probe_tool = {
    .subject = "the probe", .work = work, .finish = save, .print = print};

/* A probe that needs several ranks has one for each core, unless --ranks says otherwise. */
static int default_ranks(const struct probe *probe) {
  const struct probe_kind *kind = probe_kinds[probe->settings.id];
  struct host_facts facts;
  host_examine(&facts);
  uint64_t cores = min_u64(min_u64(facts.cores, facts.allowed_cpus), kind->most_default_ranks);
  return (int)max_u64(cores, kind->least_ranks + probe->settings.servers);
}

/* Checks the probe against this host, before any rank is started. */
static bool check_here(struct probe *probe, int ranks, struct error *error) {
  int isa = probe->settings.isa;
  caches_examine(&probe->caches);
  probe->cache_bytes = caches_largest_bytes(&probe->caches);
  if (isa >= 0 && !isa_available(isa))
    return fail_input(error, "isa: this processor has no %s; use auto or %s", isa_names[isa],
                      isa_names[isa_best()]);
  return site_imagine(&probe->site, ranks, error) && probe_plan(probe, error);
}

static bool open_mpirun(const struct arguments *arguments, int ranks, struct mpirun *mpirun,
                        struct error *error) {
  if (!arguments->ranks && arguments->flags & FLAG_MPI_ARGS)
    return fail_input(error, "--mpi-args needs --ranks, to say how many ranks there are to place");
  if (!arguments->ranks)
    return mpi_tool_open_local(mpirun, ranks, error);
  if (!mpirun_open(mpirun, arguments->mpi_args, error))
    return false;
  mpirun->local = mpirun_stays_local(mpirun);
  return true;
}

/* Ranks that may be on other hosts make their own checks, still before anything is written. */
static int launch(const struct arguments *arguments, struct console *console, struct probe *probe) {
  int ranks = arguments->ranks ? arguments->ranks : default_ranks(probe);
  struct mpirun mpirun = {0};
  struct argv words = {0};
  struct error error;
  argv_add(&words, arguments->subject);
  for (size_t i = 0; i < arguments->override_count; i++)
    argv_add(&words, arguments->overrides[i]);
  bool ok = open_mpirun(arguments, ranks, &mpirun, &error) && check_out(arguments, &error) &&
            (!mpirun.local || check_here(probe, ranks, &error));
  int code = ok ? mpi_tool_launch(&probe_tool, arguments, &mpirun, ranks, &words)
                : console_error(console, &error);
  argv_free(&words);
  mpirun_free(&mpirun);
  probe_free(probe);
  return code;
}

int probe_command(const struct arguments *arguments, struct console *console) {
  struct probe probe = {0};
  struct error error;
  if (comm_launched() || console->relayed)
    return mpi_tool_rank_main(&probe_tool, arguments);
  if (!load(arguments, &probe, &error))
    return console_error(console, &error);
  if (!arguments->ranks && probe_kinds[probe.settings.id]->least_ranks == 1)
    return mpi_tool_rank_main(&probe_tool, arguments);
  return launch(arguments, console, &probe);
}
