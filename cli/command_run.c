/* `run` or `campaign` is a rank, or a supervisor that checks all it can before it starts any. */
#include <sys/stat.h>

#include "base/text.h"
#include "cli/fit.h"
#include "cli/job_gpu.h"
#include "cli/job_tiers.h"
#include "cli/mpirun.h"
#include "cli/rank.h"
#include "cli/resume.h"
#include "cli/supervisor.h"
#include "report/folder.h"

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
static bool check_job(const struct arguments *arguments, const struct mission *mission,
                      struct books *books, struct supervision *options, struct error *error) {
  struct scenario scenario = {0};
  struct site site = {0};
  struct job job = {0};
  bool local = options->local;
  bool ok = check_rereadable(arguments->subject, error) &&
            scenario_load(&scenario, arguments->subject, arguments->overrides,
                          arguments->override_count, error) &&
            resume_read(arguments, books, error) && resume_adopt(&scenario, books, error);
  if (ok && local)
    tiers_sweep(&scenario);
  ok = ok && site_imagine(&site, arguments->ranks, error);
  ok = ok && job_gpu_check(&scenario, error);
  if (ok && local && scenario.device == DEVICE_CUDA && !site_imagine_gpus(&site))
    ok = fail_key(&scenario, "device", error, "%s", site.no_gpu.message);
  scenario.isa = local ? scenario.isa : -1;
  if (ok && (local || (!scenario_has_fit(&scenario) && scenario.layout == LAYOUT_GLOBAL)))
    ok = job_prepare(&job, &scenario, &site, error) && job_check_tokens(&job, error) &&
         (!local || (tiers_check(&job, 0, error) && fit_check(&job, error))) &&
         mission->check(arguments, &job, books, error);
  else if (ok && mission == &mission_training)
    ok = arguments->flags & FLAG_RESUME ? folder_check_idle(arguments->out, books->identity, error)
                                        : folder_check_free(arguments->out, error);
  options->relaunch = scenario_has_checkpoints(&scenario) || scenario.on_loss == ON_LOSS_RESTART ||
                      books->checkpoints.on_shelf;
  options->spares = scenario.spares > 0 && comm_can_survive(NULL);
  options->per_host = scenario.layout == LAYOUT_PER_HOST;
  options->retries = scenario.retries;
  options->timeout_ns = scenario.timeout_ns;
  options->blas_kernel = json_text_at(books->identity, "blas_kernel");
  job_free(&job);
  site_free(&site);
  scenario_free(&scenario);
  return ok;
}

static int launch(const struct arguments *arguments, const struct mission *mission) {
  if (comm_launched() || !arguments->ranks || arguments->flags & FLAG_SUPERVISED)
    return rank_main(arguments, mission);
  struct console console = console_for(arguments);
  struct error error;
  struct words words = {0};
  if (!mpirun_split(arguments->mpi_args, &words, &error))
    return console_error(&console, &error);
  struct supervision options = {
      .words = words.items, .word_count = words.count, .local = mpirun_stays_local(&words)};
  struct books books;
  books_start(&books);
  int code = check_job(arguments, mission, &books, &options, &error)
                 ? supervisor_run(arguments, &options)
                 : console_error(&console, &error);
  books_free(&books);
  words_free(&words);
  return code;
}

int command_run(const struct arguments *arguments) {
  return launch(arguments, &mission_training);
}

int command_campaign(const struct arguments *arguments) {
  return launch(arguments, &mission_campaign);
}
