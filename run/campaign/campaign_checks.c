#include "run/campaign/campaign_checks.h"

#include "base/numbers.h"
#include "report/folder/run_folder.h"
#include "run/campaign/campaign_workers.h"
#include "run/campaign/trial.h"
#include "run/job/identity.h"

static bool check_faults(const struct job *job, struct error *error) {
  double total = 0;
  for (size_t i = 0; i < job->source_count; i++) {
    const struct rate *rate = &job->sources[i].rate;
    const struct rate *first = &job->sources[0].rate;
    total += trial_source_weight(&job->sources[i]);
    if (fault_source_has_trace(&job->sources[i]))
      error_set(error, CODE_BAD_INPUT,
                "a campaign draws its faults; use kind or table, or replay this with `run`");
    else if (fault_is_of_process(job->sources[i].spec->kind))
      error_set(error, CODE_BAD_INPUT,
                "a campaign cannot stop or slow a process; try this one with `run`, and "
                "recovery.on_loss=restart for many");
    else if (job->sources[i].spec->step > job->scenario->given_steps)
      error_set(error, CODE_BAD_INPUT,
                "is aimed after the last step, so its trials would have no fault; lower its step");
    else if (rate->given != first->given || !rate->period_ns != !first->period_ns)
      error_set(error, CODE_BAD_INPUT,
                "cannot be weighed against faults.0; give all entries rates per step, rates per "
                "time, or no rate");
    else
      continue;
    scenario_blame_fault(job->scenario, i, error);
    return false;
  }
  return total > 0 || fail_input(error, "faults: a campaign needs some to draw from, such as "
                                        "'faults=[{kind: bit}]' or 'faults=[{table: jaguar}]'");
}

static bool check_keys(const struct scenario *scenario, struct error *error) {
  const struct {
    const char *key;
    bool set;
  } keys[] = {{"duration", scenario->duration_ns},
              {"layout", scenario->layout != LAYOUT_GLOBAL},
              {"sync.mode", scenario->sync != SYNC_BSP},
              {"recovery.spares", scenario->spares},
              {"recovery.on_loss", scenario->on_loss != ON_LOSS_STOP},
              {"checkpoint.every", scenario_has_checkpoints(scenario)},
              {"memtest.rounds", scenario->memtest_rounds},
              {"trace", scenario->trace},
              {"dram.trace.bursts", scenario->dram_trace.bursts},
              {"digest.every", scenario->digest_every.steps > 0 || scenario->digest_every.ns}};
  for (size_t i = 0; i < COUNT_OF(keys); i++)
    if (keys[i].set)
      return fail_key(scenario, keys[i].key, error,
                      "is for `run`, and not for a campaign's short trials; add %s=null",
                      keys[i].key);
  return true;
}

bool campaign_check_folder(const struct arguments *arguments, struct error *error) {
  return run_folder_holds_campaign(arguments->out) ||
         output_folder_check_free(arguments->out, error);
}

bool campaign_check(const struct arguments *arguments, struct job *job,
                    const struct run_history *history, struct error *error) {
  json_t *earlier = NULL;
  (void)history;
  if (!check_keys(job->scenario, error) || !check_faults(job, error) ||
      !campaign_workers_check(arguments, job, error))
    return false;
  if (arguments->flags & FLAG_TOLERANCE && !job->backend->has_loss)
    return fail_input(error, "--tolerance is of the loss, which only compute=real has; remove it");
  if (!run_folder_holds_campaign(arguments->out))
    return output_folder_check_free(arguments->out, error);
  bool ok = run_folder_read_result(arguments->out, &earlier, error) &&
            identity_check_campaign(earlier, job, arguments, error);
  json_decref(earlier);
  return ok;
}
