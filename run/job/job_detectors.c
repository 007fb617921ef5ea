#include "run/job/job_detectors.h"

#include "base/numbers.h"

enum need { NEEDS_REAL = 1, NEEDS_WHOLE_GRADIENT = 2 };

/* Returns why the job cannot have a feature, or NULL. They all need a synchronous step on the CPU,
 * in which the passes end before the update begins. */
static const char *why_impossible(const struct job *job, unsigned needs) {
  if (job_is_on_gpu(job))
    return "has no GPU kernels in this version; use device=cpu";
  if (model_is_embedding(&job->model))
    return "is for training by gradients, and an embedding table has none; leave it out";
  if (job->scenario->sync != SYNC_BSP)
    return "needs sync.mode=bsp: under ssp and asp, gradients are applied as they come";
  if (needs & NEEDS_REAL && job->backend != &backend_real)
    return "needs compute=real, since stream has no arithmetic";
  if (needs & NEEDS_WHOLE_GRADIENT && job->partition.shards.mesh.virtual_peers > 0)
    return "needs the whole gradient, and under world.ranks the virtual peers hold most of it";
  return NULL;
}

static bool check_keys(const struct job *job, struct error *error) {
  const struct scenario *scenario = job->scenario;
  const struct {
    const char *key;
    bool is_set;
    unsigned needs;
  } keys[] = {{"optimizer.clip", scenario->clip > 0, NEEDS_WHOLE_GRADIENT},
              {"detect.nonfinite", scenario->detect.nonfinite, NEEDS_WHOLE_GRADIENT},
              {"detect.spike", scenario->detect.spike, NEEDS_WHOLE_GRADIENT},
              {"detect.abft", scenario->detect.abft, NEEDS_REAL},
              {"detect.redundant", scenario->detect.redundant > 0, NEEDS_REAL}};
  for (size_t i = 0; i < COUNT_OF(keys); i++) {
    const char *why = keys[i].is_set ? why_impossible(job, keys[i].needs) : NULL;
    if (why)
      return fail_key(scenario, keys[i].key, error, "%s", why);
  }
  return true;
}

static bool check_faults(const struct job *job, enum fault_kind kind, unsigned needs,
                         struct error *error) {
  const char *why = why_impossible(job, needs);
  for (size_t i = 0; why && i < job->source_count; i++) {
    if (job->sources[i].kinds[kind][0] || job->sources[i].kinds[kind][1]) {
      error_set(error, CODE_BAD_INPUT, "a %s fault %s", fault_kind_names[kind], why);
      return scenario_blame_fault(job->scenario, i, error);
    }
  }
  return true;
}

/* These get a warning and not an error, so that one scenario can be swept over detectors, and can
 * serve both `run` and `campaign`. */
static void warn_of_unused_keys(struct job *job) {
  const struct scenario *scenario = job->scenario;
  struct scenario defaults;
  options_reset(&scenario_options, &defaults);
  bool has_seeds = scenario->campaign.seeds != defaults.campaign.seeds;
  if (scenario->detect.spike_factor != defaults.detect.spike_factor && !scenario->detect.spike)
    job_warn(job, "detect.spike_factor changes nothing: detect.spike is off");
  if (scenario->detect.action != DETECT_REPLAY && !detector_any_on(&scenario->detect))
    job_warn(job, "detect.action changes nothing: no detector is on");
  if (!scenario->is_campaign &&
      (scenario->campaign.follow || has_seeds || scenario->campaign.jobs > 0))
    job_warn(job, "the keys of campaign change nothing: they are for `trainmem campaign`");
  else if (has_seeds && scenario->campaign.seeds > 0 && !job->backend->has_loss)
    job_warn(job, "campaign.seeds changes nothing: only compute=real has a loss");
}

bool job_check_detectors(struct job *job, struct error *error) {
  warn_of_unused_keys(job);
  return check_keys(job, error) && check_faults(job, FAULT_COMPUTE, NEEDS_REAL, error) &&
         check_faults(job, FAULT_MESSAGE, 0, error);
}
