#include "run/campaign/campaign_workers.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/heap.h"
#include "report/folder/file_names.h"
#include "run/job/job_memory.h"
#include "run/launch/child_process.h"

/* The environment is what reaches a job's ranks through its supervisor and mpirun. */
#define QUEUE_VARIABLE "TRAINMEM_TRIAL_QUEUE"
#define WORKER_VARIABLE "TRAINMEM_CAMPAIGN_WORKER"

enum { DEFAULT_TRIALS = 100 };

struct campaign_workers {
  int queue_fd;
  struct path folder;
  int ending_signal;
  pid_t *pids;
  size_t count;
};

uint64_t campaign_planned_trials(const struct arguments *arguments) {
  return arguments->trials ? arguments->trials : DEFAULT_TRIALS;
}

bool campaign_is_worker(void) {
  return getenv(WORKER_VARIABLE) != NULL;
}

/* Returns NULL if several jobs can run at once. */
static const char *why_one_job(const struct arguments *arguments, const struct job *job) {
  if (job->cluster->host_count > 1)
    return "is for a campaign on one host";
  if (comm_launched() && !(arguments->flags & FLAG_SUPERVISED))
    return "needs trainmem to start the ranks; use --ranks in place of mpirun or srun";
  if (job_is_on_gpu(job))
    return "is for device=cpu";
  if (scenario_has_fit(job->scenario))
    return "does not go with fit, which sizes one job to the host";
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    if (job->scenario->tiers[region].kind != TIER_DRAM &&
        job->scenario->tiers[region].kind != TIER_MODELLED)
      return "does not go with regions in a file, a device or a NUMA node";
  return NULL;
}

static uint64_t jobs_that_fit(const struct job *job) {
  uint64_t need_bytes = job_memory(job).all.total_bytes + (uint64_t)job->members * RUNTIME_BYTES;
  return max_u64(1, job->cluster->hosts[0].facts.available_bytes / 10 * 9 / need_bytes);
}

/* The ranks of a supervised job see the memory only once the workers have taken theirs. */
bool campaign_workers_check(const struct arguments *arguments, const struct job *job,
                            struct error *error) {
  const struct scenario *scenario = job->scenario;
  const char *why = why_one_job(arguments, job);
  if (scenario->campaign.jobs <= 1)
    return true;
  if (why)
    return fail_key(scenario, "campaign.jobs", error, "%s", why);
  if (comm_launched() || (uint64_t)scenario->campaign.jobs <= jobs_that_fit(job))
    return true;
  return fail_key(scenario, "campaign.jobs", error,
                  "this host has the memory for only %" PRIu64 "; use no more than that",
                  jobs_that_fit(job));
}

/* Arguments for mpirun may tie the ranks to certain cores, and then only the user can tell whether
 * more jobs would help. */
static uint64_t count_jobs(const struct arguments *arguments, const struct job *job) {
  uint64_t jobs = job->cluster->hosts[0].facts.allowed_cpus / (uint64_t)job->members;
  if (job->scenario->campaign.jobs > 0)
    jobs = (uint64_t)job->scenario->campaign.jobs;
  else if (arguments->mpi_args[0] || why_one_job(arguments, job))
    return 1;
  return min_u64(min_u64(jobs, jobs_that_fit(job)), campaign_planned_trials(arguments));
}

static bool make_folder(struct campaign_workers *workers, const struct job *job) {
  struct path temporary;
  size_t size = sizeof temporary.text;
  struct error ignored;
  if (uv_os_tmpdir(temporary.text, &size) != 0)
    return false;
  struct path folder = path_join(temporary.text, "trainmem-workers-XXXXXX");
  if (!mkdtemp(folder.text))
    return false;
  workers->folder = folder;
  json_t *scenario = scenario_echo(job->scenario);
  bool saved = json_publish(path_join(folder.text, SCENARIO_FILE).text, scenario, true, &ignored);
  json_decref(scenario);
  return saved;
}

static void start_worker(struct campaign_workers *workers, const struct arguments *arguments) {
  struct argv words = {0};
  argv_add_pair(&words, "campaign", path_join(workers->folder.text, SCENARIO_FILE).text);
  argv_add_pair(&words, "campaign.jobs=1", "memory.bind=off");
  argv_add_format(&words, "--out=%s/%zu", workers->folder.text, workers->count);
  if (arguments->ranks)
    argv_add_format(&words, "--ranks=%d", arguments->ranks);
  if (arguments->mpi_args[0])
    argv_add_format(&words, "--mpi-args=%s", arguments->mpi_args);
  pid_t pid = child_start_unwatched(&words, workers->ending_signal);
  if (pid > 0)
    ARRAY_APPEND(workers->pids, workers->count, pid);
  argv_free(&words);
}

static void announce_queue(int fd) {
  struct shared_file file = shared_file_describe(fd, 0);
  char text[128];
  text_format(text, sizeof text, "%" PRIu64 " %" PRIu64 " %" PRIu64 " %d", file.pid, file.device,
              file.inode, file.fd);
  setenv(QUEUE_VARIABLE, text, true);
}

struct campaign_workers *campaign_workers_start(const struct arguments *arguments,
                                                const struct job *job) {
  struct error ignored;
  uint64_t jobs = count_jobs(arguments, job);
  int fd = jobs > 1 ? trial_queue_create(&ignored) : -1;
  if (fd < 0)
    return NULL;
  struct campaign_workers *workers = heap_calloc(1, sizeof *workers);
  workers->queue_fd = fd;
  /* A lone rank has nothing to save, but a supervisor must end its ranks. */
  workers->ending_signal = arguments->ranks ? SIGTERM : SIGKILL;
  announce_queue(fd);
  bool has_folder = make_folder(workers, job);
  setenv(WORKER_VARIABLE, "1", true);
  for (uint64_t i = 1; has_folder && i < jobs; i++)
    start_worker(workers, arguments);
  unsetenv(WORKER_VARIABLE);
  return workers;
}

void campaign_workers_stop(struct campaign_workers *workers) {
  struct error ignored;
  if (!workers)
    return;
  for (size_t i = 0; i < workers->count; i++)
    kill(workers->pids[i], workers->ending_signal);
  for (size_t i = 0; i < workers->count; i++)
    while (waitpid(workers->pids[i], NULL, 0) < 0 && errno == EINTR)
      continue;
  if (workers->folder.text[0])
    folder_remove_tree(workers->folder.text, &ignored);
  unsetenv(QUEUE_VARIABLE);
  close(workers->queue_fd);
  free(workers->pids);
  free(workers);
}

static bool map_announced_queue(struct trial_queue *queue, struct error *error) {
  char *text = getenv(QUEUE_VARIABLE);
  struct shared_file file = {0};
  if (!text)
    return fail_system(error, WORKER_VARIABLE " is set, but no campaign started this process");
  file.pid = strtoull(text, &text, 10);
  file.device = strtoull(text, &text, 10);
  file.inode = strtoull(text, &text, 10);
  file.fd = (int)strtol(text, NULL, 10);
  return trial_queue_map(queue, &file, error);
}

bool campaign_workers_map_queue(struct trial_queue *queue, struct error *error) {
  if (map_announced_queue(queue, error))
    return true;
  int fd = campaign_is_worker() ? -1 : trial_queue_create(error);
  if (fd < 0)
    return false;
  struct shared_file file = shared_file_describe(fd, 0);
  bool mapped = trial_queue_map(queue, &file, error);
  close(fd);
  return mapped;
}
