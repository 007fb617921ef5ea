#include "run/launch/preflight.h"

#include "run/job/job_inputs.h"
#include "run/job/job_prepare.h"
#include "run/job/memory_check.h"
#include "run/job/resume.h"
#include "run/job/run_identity.h"
#include "run/job/scenario_checks.h"
#include "run/job/tier_capacity.h"

static bool check_devices(const struct scenario *scenario, struct cluster *cluster, bool local,
                          struct error *error) {
  if (!scenario_check_device(scenario, error) || (local && !scenario_check_edac(scenario, error)))
    return false;
  if (local && scenario->device == DEVICE_CUDA && !cluster_assume_gpus(cluster))
    return fail_key(scenario, "device", error, "%s", cluster->no_gpu.message);
  return true;
}

bool preflight_check(const struct arguments *arguments, const struct run_kind *run_kind, bool local,
                     struct scenario *scenario, struct run_history *history, struct error *error) {
  struct cluster cluster = {0};
  struct job job = {0};
  bool ok = scenario_check_rereadable(arguments->subject, "rank", error) &&
            resume_load_scenario(scenario, arguments, error) &&
            resume_read(arguments, history, error) &&
            run_identity_restore(scenario, history, error);
  scenario->is_campaign = run_kind->is_campaign;
  if (ok && local)
    tier_capacity_reclaim(scenario);
  ok = ok && cluster_assume_local(&cluster, arguments->ranks, error) &&
       check_devices(scenario, &cluster, local, error);
  if (!local)
    scenario->isa = -1;
  /* A fitted model and a per-host layout depend on hosts that only the ranks can see. */
  bool job_is_known = local || (!scenario_has_fit(scenario) && scenario->layout == LAYOUT_GLOBAL);
  if (ok && job_is_known)
    ok = job_prepare(&job, scenario, &cluster, error) && job_check_tokens(&job, error) &&
         (!local || (tier_capacity_check(&job, 0, error) && memory_check_job(&job, error))) &&
         run_kind->check(arguments, &job, history, error) &&
         scenario_check_spares(scenario, NULL, error);
  else if (ok && !run_kind->is_campaign)
    ok = resume_check_folder(arguments, history, error);
  job_free(&job);
  cluster_free(&cluster);
  return ok;
}
