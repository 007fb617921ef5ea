/* `run` or `campaign` is a rank, or a supervisor that checks all it can before it starts any. */
#include <sys/stat.h>

#include "base/text.h"
#include "cli/command.h"
#include "report/export/folder_lock.h"
#include "report/export/run_folder.h"
#include "run/job/checkpoint_policy.h"
#include "run/job/fit.h"
#include "run/job/job_gpu.h"
#include "run/job/job_tiers.h"
#include "run/launch/mpirun.h"
#include "run/launch/supervisor.h"
#include "run/rank/rank.h"
#include "run/scenario/resume.h"
#include "run/scenario/run_identity.h"

/* Each rank reads the scenario for itself, and a pipe can be read only once. */
static bool check_rereadable(const char *scenario, struct error *error) {
  struct stat status;
  bool odd = scenario && stat(scenario, &status) == 0 &&
             ((!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode)) ||
              text_starts_with(scenario, "/dev/std") || text_starts_with(scenario, "/dev/fd/"));
  return !odd ||
         fail_input(error, "%s is not a file that every rank can read; save the scenario first",
                    scenario);
}

/* Memory and instruction sets can be judged here only if the ranks will run here. Otherwise the
 * ranks judge them, still before anything is written. */
static bool check_job(const struct arguments *arguments, const struct run_kind *run_kind,
                      struct run_history *history, struct supervision *options,
                      struct error *error) {
  struct scenario scenario = {0};
  struct site site = {0};
  struct job job = {0};
  bool local = options->local;
  bool ok = check_rereadable(arguments->subject, error) &&
            resume_load_scenario(&scenario, arguments, error) &&
            resume_read(arguments, history, error) && run_identity_adopt(&scenario, history, error);
  scenario.is_campaign = run_kind == &run_kind_campaign;
  if (ok && local)
    tiers_sweep(&scenario);
  ok = ok && site_imagine(&site, arguments->ranks, error);
  ok = ok && job_gpu_check(&scenario, error) && (!local || job_check_edac(&scenario, error));
  if (ok && local && scenario.device == DEVICE_CUDA && !site_imagine_gpus(&site))
    ok = fail_key(&scenario, "device", error, "%s", site.no_gpu.message);
  scenario.isa = local ? scenario.isa : -1;
  if (ok && (local || (!scenario_has_fit(&scenario) && scenario.layout == LAYOUT_GLOBAL)))
    ok = job_prepare(&job, &scenario, &site, error) && job_check_tokens(&job, error) &&
         (!local || (tiers_check(&job, 0, error) && fit_check(&job, error))) &&
         run_kind->check(arguments, &job, history, error) &&
         job_check_spares(&scenario, NULL, error);
  else if (ok && run_kind == &run_kind_training)
    ok = resume_check_folder(arguments, history, error);
  options->relaunch =
      checkpoint_policy_is_on(&scenario, &history->state) || scenario.on_loss == ON_LOSS_RESTART;
  options->spares = scenario.spares > 0 && comm_can_survive(NULL);
  options->per_host = scenario.layout == LAYOUT_PER_HOST;
  options->retries = scenario.retries;
  options->timeout_ns = scenario.timeout_ns;
  options->blas_kernel = json_text_at(history->identity, "blas_kernel");
  job_free(&job);
  site_free(&site);
  scenario_free(&scenario);
  return ok;
}

/* The folder is locked before anything in it is read, or two starts could both find it free. */
static int supervise(const struct arguments *given, const struct run_kind *run_kind,
                     struct supervision *options, struct console *console) {
  struct arguments arguments = *given;
  struct path folder = path_join("", given->out);
  struct folder_lock lock;
  struct error error;
  if (!run_kind->check_folder(given, &error) ||
      !folder_lock_take(&lock, &folder, RUN_LOCK_FILE, &error))
    return console_error(console, &error);
  arguments.out = folder.text;

  struct mpi_scratch scratch;
  struct run_history history;
  bool used = false;
  mpi_scratch_open(&scratch, folder.text);
  run_history_init(&history);
  int code = check_job(&arguments, run_kind, &history, options, &error)
                 ? supervisor_run(&arguments, options, &scratch, &used)
                 : console_error(console, &error);
  run_history_free(&history);
  folder_lock_release(&lock, used);
  return code;
}

static int launch(const struct arguments *arguments, const struct run_kind *run_kind) {
  if (comm_launched() || !arguments->ranks || arguments->flags & FLAG_SUPERVISED)
    return rank_main(arguments, run_kind, comm_launcher_transport());
  struct console console = arguments_console(arguments);
  struct error error;
  struct argv words = {0};
  if (!mpirun_split(arguments->mpi_args, &words, &error))
    return console_error(&console, &error);
  struct supervision options = {
      .words = words.items, .word_count = words.count, .local = mpirun_stays_local(&words)};
  int code = supervise(arguments, run_kind, &options, &console);
  argv_free(&words);
  return code;
}

/* A run that goes on from its saved scenario has the ranks that it had, unless it is given others.
 * Which hosts they were on is mpirun's business, so a run on several must be told again. */
static bool take_saved_ranks(struct arguments *arguments, struct error *error) {
  json_t *result = NULL;
  struct error ignored;
  folder_read_result(arguments->out, &result, &ignored);
  int ranks = (int)json_count_at(result, "machine.ranks");
  int hosts = (int)json_count_at(result, "machine.hosts");
  bool supervised = json_is_true(json_at(result, "supervised"));
  json_decref(result);
  if (hosts > 1 && !arguments->mpi_args[0])
    return fail_input(error,
                      "--resume: the run in %s had %d ranks on %d hosts; give --ranks, and "
                      "--mpi-args for the hosts",
                      arguments->out, ranks, hosts);
  arguments->ranks = ranks > 1 || supervised ? ranks : 0;
  return true;
}

int command_run(const struct arguments *arguments) {
  struct arguments completed = *arguments;
  struct console console = arguments_console(arguments);
  struct error error;
  bool has_ranks = arguments->ranks || comm_launched();
  if (!has_ranks && resume_uses_saved_scenario(arguments) && !take_saved_ranks(&completed, &error))
    return console_error(&console, &error);
  return launch(&completed, &run_kind_training);
}

int command_campaign(const struct arguments *arguments) {
  return launch(arguments, &run_kind_campaign);
}
