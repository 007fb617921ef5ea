#include "run/launch/preflight.h"

#include "run/job/fit.h"
#include "run/job/job_gpu.h"
#include "run/job/job_tiers.h"
#include "run/scenario/resume.h"
#include "run/scenario/run_identity.h"

static bool check_devices(const struct scenario *scenario, struct site *site, bool local,
                          struct error *error) {
  if (!job_gpu_check(scenario, error) || (local && !job_check_edac(scenario, error)))
    return false;
  if (local && scenario->device == DEVICE_CUDA && !site_imagine_gpus(site))
    return fail_key(scenario, "device", error, "%s", site->no_gpu.message);
  return true;
}

bool preflight_check(const struct arguments *arguments, const struct run_kind *run_kind, bool local,
                     struct scenario *scenario, struct run_history *history, struct error *error) {
  struct site site = {0};
  struct job job = {0};
  bool ok = scenario_check_rereadable(arguments->subject, "rank", error) &&
            resume_load_scenario(scenario, arguments, error) &&
            resume_read(arguments, history, error) && run_identity_adopt(scenario, history, error);
  scenario->is_campaign = run_kind->is_campaign;
  if (ok && local)
    tiers_sweep(scenario);
  ok = ok && site_imagine(&site, arguments->ranks, error) &&
       check_devices(scenario, &site, local, error);
  if (!local)
    scenario->isa = -1;
  /* A fitted model and a per-host layout depend on hosts that only the ranks can see. */
  bool job_is_known = local || (!scenario_has_fit(scenario) && scenario->layout == LAYOUT_GLOBAL);
  if (ok && job_is_known)
    ok = job_prepare(&job, scenario, &site, error) && job_check_tokens(&job, error) &&
         (!local || (tiers_check(&job, 0, error) && fit_check(&job, error))) &&
         run_kind->check(arguments, &job, history, error) &&
         job_check_spares(scenario, NULL, error);
  else if (ok && !run_kind->is_campaign)
    ok = resume_check_folder(arguments, history, error);
  job_free(&job);
  site_free(&site);
  return ok;
}
