/* The main loop of `trainmem campaign`: a fault-free run for reference, and then the same run again
 * and again with one fault each time. Each of those is a trial.
 *
 * A trial's fault depends only on the seed and the trial's number, and its line is written before
 * the next begins. So a campaign that was stopped or killed carries on to the same result. */
#include <math.h>
#include <stdlib.h>

#include "base/heap.h"
#include "base/numbers.h"
#include "base/stop_signal.h"
#include "base/text.h"
#include "report/export/campaign_trials.h"
#include "report/export/result.h"
#include "report/folder/liveness.h"
#include "report/folder/run_folder.h"
#include "report/records/host_verdicts.h"
#include "run/job/identity.h"
#include "run/rank/rank_records.h"
#include "run/rank/rank_step.h"
#include "run/rank/setup_memory.h"
#include "run/rank/status_exchange.h"

enum { DEFAULT_TRIALS = 100 };

struct campaign {
  json_t *earlier; /* the result that the folder held, if any */
  struct json_log log;
  struct trials trials;
  struct trial reference;
  double started_unix_s; /* of this launch */
};

static uint64_t planned_trials(const struct rank *rank) {
  return rank->process.arguments->trials ? rank->process.arguments->trials : DEFAULT_TRIALS;
}

/* Entries are drawn in proportion to their rates, or to their counts if none has one. */
static double weight_of(const struct fault_source *source) {
  if (source->rate.given)
    return source->rate.count /
           (source->rate.period_ns ? clock_seconds(source->rate.period_ns) : 1);
  return source->spec->count < 0 ? 1 : (double)source->spec->count;
}

static bool check_faults(const struct job *job, struct error *error) {
  double total = 0;
  for (size_t i = 0; i < job->source_count; i++) {
    const struct rate *rate = &job->sources[i].rate;
    const struct rate *first = &job->sources[0].rate;
    total += weight_of(&job->sources[i]);
    if (fault_source_has_trace(&job->sources[i]))
      error_set(error, CODE_BAD_INPUT,
                "a campaign draws its faults; use kind or table, or replay this with `run`");
    else if (fault_is_of_process(job->sources[i].spec->kind))
      error_set(error, CODE_BAD_INPUT,
                "a campaign is of memory faults; try this one with `run`, and "
                "recovery.on_loss=restart for many");
    else if (job->sources[i].spec->step > (int64_t)job->scenario->steps)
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

static bool check_folder(const struct arguments *arguments, struct error *error) {
  return run_folder_holds_campaign(arguments->out) ||
         output_folder_check_free(arguments->out, error);
}

static bool check(const struct arguments *arguments, struct job *job,
                  const struct run_history *history, struct error *error) {
  json_t *earlier = NULL;
  (void)history;
  if (!check_keys(job->scenario, error) || !check_faults(job, error))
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

static void free_campaign(struct rank *rank) {
  json_log_close(&rank->campaign->log);
  json_decref(rank->campaign->earlier);
  trials_free(&rank->campaign->trials);
  free(rank->campaign);
  rank->campaign = NULL;
}

static bool start_output(struct rank *rank, struct error *error) {
  struct campaign *campaign = rank->campaign = heap_calloc(1, sizeof *campaign);
  const char *folder = rank->output.folder.text;
  bool resumed = run_folder_holds_campaign(folder);
  bool ok = (!resumed || run_folder_read_result(folder, &campaign->earlier, error)) &&
            json_log_open(&campaign->log, path_join(folder, TRIALS_FILE).text, error) &&
            trials_resume(&campaign->trials, &campaign->log, error);
  campaign->started_unix_s = clock_unix_s();
  if (ok)
    console_started(&rank->process.console, folder);
  else
    free_campaign(rank);
  return ok;
}

static const struct fault_source *draw_source(const struct job *job, struct random *random) {
  const struct fault_source *chosen = job->sources;
  double total = 0;
  for (const struct fault_source *source = job->sources; source < job->sources + job->source_count;
       source++) {
    total += weight_of(source);
    if (random_fraction(random) * total < weight_of(source))
      chosen = source;
  }
  return chosen;
}

/* Gives every rank the record of the one fault, from whichever rank it struck. */
static void share_fault(struct rank *rank, struct trial *trial) {
  uint64_t facts[] = {rank->ledger.counts.planned ? (uint64_t)rank->world->rank : 0,
                      rank->ctx.counters.unexpected};
  comm_allreduce(rank->world, facts, COUNT_OF(facts), REDUCE_MAX);
  trial->record = rank->ledger.last;
  trial->unexpected = facts[1] > 0;
  comm_broadcast(rank->world, &trial->record, sizeof trial->record, (int)facts[0]);
}

static void train(struct rank *rank) {
  struct run_record *run = &rank->run;
  rank_start_clock(rank, 0);
  while (rank_is_running(rank) && run->history.state.steps < rank->scenario.steps &&
         !(rank->exchange.flags & STATUS_STOP))
    rank_step(rank);
  if (run->ending == ENDING_NONE)
    rank_digest(rank);
  if (rank_is_running(rank))
    run->ending =
        run->history.state.steps == rank->scenario.steps ? ENDING_COMPLETED : ENDING_STOPPED;
  injector_close(&rank->injector);
  ledger_close(&rank->ledger);
  monitor_poll(&rank->monitor, true);
  status_exchange(rank, (struct rank_status){0});
}

/* Trial 0 has no fault. Returns false if the campaign cannot go on, and then run.ending says why.
 */
static bool run_trial(struct rank *rank, uint64_t number, uint64_t reference_digest,
                      struct trial *trial) {
  struct run_record *run = &rank->run;
  struct random random = {random_key(rank->scenario.seed, PURPOSE_TRIALS, number), 0};
  struct injector_options faults = setup_injector_options(rank);
  faults.single = true;
  faults.seed = random.key;
  faults.sources = draw_source(&rank->job, &random);
  faults.source_count = number > 0;
  rank->ledger = (struct ledger){0};
  rank->ctx.clock.step = 0;
  run->history.state.steps = 0;
  run->ending = ENDING_FAILED;
  if (!setup_initial_state(rank, &run->error))
    return false;
  injector_open(&rank->injector, &faults);
  run->ending = ENDING_NONE;
  train(rank);
  bool completed = run->ending == ENDING_COMPLETED;
  if (!completed && (run->ending != ENDING_LOST || number == 0))
    return false;
  *trial = (struct trial){.number = number,
                          .completed = completed,
                          .nonfinite = completed && run->nonfinite,
                          .digest = run->digest,
                          .loss = NAN};
  share_fault(rank, trial);
  /* No step's loss has seen the last update, so a changed state is judged by one more. */
  if (completed && rank->job.backend->has_loss && (number == 0 || run->digest != reference_digest))
    trial->loss = rank_next_loss(rank);
  return run->ending != ENDING_FAILED && comm_ok(rank->world);
}

static json_t *result_so_far(struct rank *rank, enum ending ending) {
  const struct campaign *campaign = rank->campaign;
  json_t *result = result_begin(ending, &rank->run.error);
  json_put(result, "trials_planned",
           json_count(max_u64(planned_trials(rank), campaign->trials.count)));
  trials_describe(&campaign->trials, rank->job.backend->has_loss, result);
  json_put(result, "tolerance",
           json_figure(rank->job.backend->has_loss ? rank->process.arguments->tolerance : NAN));
  json_put(result, "reference.digest",
           campaign->reference.completed ? json_hex(campaign->reference.digest) : json_null());
  json_put(result, "reference.loss",
           json_figure(campaign->reference.completed ? campaign->reference.loss : NAN));
  if (campaign->earlier && json_text_at(campaign->earlier, "reference.digest")[0])
    json_put(result, "reference", json_incref(json_at(campaign->earlier, "reference")));
  json_put(result, "hosts", hosts_describe(&rank->run));
  json_put(result, "identity", identity_of_campaign(&rank->job));
  json_put(result, "started_at", liveness_first_start(campaign->earlier, campaign->started_unix_s));
  json_object_update_new(result, job_describe(&rank->job));
  return result;
}

static bool publish(struct rank *rank, struct error *error) {
  json_t *result = result_so_far(rank, ENDING_NONE);
  bool ok = run_folder_publish(rank->output.folder.text, result, error);
  json_decref(result);
  rank->output.published_ns = clock_now_ns();
  return ok;
}

/* The digest also covers what the scenario does not: the files' contents and the BLAS kernel. */
static bool record_reference(struct rank *rank, const struct trial *trial, struct error *error) {
  const char *earlier = json_text_at(rank->campaign->earlier, "reference.digest");
  rank->campaign->reference = *trial;
  return !earlier[0] || strtoull(earlier, NULL, 16) == trial->digest ||
         fail_input(error,
                    "the fault-free run has not the digest that it had in %s, so its files or the "
                    "machine differ; name another folder",
                    rank->output.folder.text);
}

static bool record_trial(struct rank *rank, const struct trial *trial, uint64_t first,
                         uint64_t start_ns, struct error *error) {
  struct campaign *campaign = rank->campaign;
  json_t *line = trial_line(trial, &campaign->reference, rank->job.backend->has_loss,
                            rank->process.arguments->tolerance);
  double elapsed_s = clock_seconds(clock_now_ns() - start_ns);
  trials_add(&campaign->trials, line);
  json_log_append(&campaign->log, line);
  console_progress(&rank->process.console,
                   &(struct progress){.step = trial->number,
                                      .steps = planned_trials(rank),
                                      .loss = NAN,
                                      .trials = true,
                                      .elapsed_s = elapsed_s,
                                      .left_s = elapsed_s / (double)(trial->number + 1 - first) *
                                                (double)(planned_trials(rank) - trial->number)});
  *error = campaign->log.error;
  return error->code == CODE_OK &&
         (clock_now_ns() - rank->output.published_ns < PUBLISH_EVERY_NS || publish(rank, error));
}

/* Collective. */
static bool any_rank_is_to_stop(struct rank *rank) {
  uint64_t stop = stop_signal_received();
  comm_allreduce(rank->world, &stop, 1, REDUCE_MAX);
  return stop;
}

/* Collective. Returns the numbers of the stored trials that must be run again, or NULL on failure.
 */
static json_t *share_outdated_trials(struct rank *rank) {
  struct error *error = &rank->run.error;
  bool root = rank->world->rank == 0;
  json_t *numbers = root ? json_array() : NULL;
  bool listed = !root || trials_list_outdated(&rank->campaign->log, numbers, error);
  if (!comm_agree(rank->world, listed, error)) {
    json_decref(numbers);
    return NULL;
  }
  comm_broadcast_json(rank->world, &numbers, 0);
  if (root && json_array_size(numbers) > 0) {
    char text[128];
    text_format(text, sizeof text,
                "running %zu trials again, whose effects version 0.1 judged by the loss alone",
                json_array_size(numbers));
    console_note(&rank->process.console, text);
  }
  return numbers;
}

/* Collective. Returns false if the campaign cannot go on, and then run.ending says why. */
static bool rescore_stored_trials(struct rank *rank, const struct trial *reference) {
  struct run_record *run = &rank->run;
  struct campaign *campaign = rank->campaign; /* NULL but on rank 0 */
  json_t *numbers = share_outdated_trials(rank);
  json_t *lines = json_array();
  bool going = numbers != NULL;
  run->ending = ENDING_FAILED;
  for (size_t i = 0; going && i < json_array_size(numbers); i++) {
    struct trial trial;
    uint64_t number = (uint64_t)json_integer_value(json_array_get(numbers, i));
    going = run_trial(rank, number, reference->digest, &trial);
    if (going && campaign)
      json_array_append_new(
          lines, trial_line(&trial, reference, true, rank->process.arguments->tolerance));
    if (!going)
      break;
    if (any_rank_is_to_stop(rank)) {
      run->ending = ENDING_STOPPED;
      going = false;
    }
  }
  bool saved =
      !campaign || trials_replace_lines(&campaign->trials, &campaign->log, lines, &run->error);
  json_decref(lines);
  json_decref(numbers);
  if (comm_agree(rank->world, saved, &run->error))
    return going;
  run->ending = ENDING_FAILED;
  return false;
}

/* Collective: ends the campaign with rank 0's error unless `ok`. */
static bool agree(struct rank *rank, bool ok) {
  if (comm_agree(rank->world, ok, &rank->run.error))
    return true;
  rank->run.ending = ENDING_FAILED;
  return false;
}

static void run_trials(struct rank *rank) {
  struct error *error = &rank->run.error;
  bool root = rank->world->rank == 0;
  uint64_t first = root ? rank->campaign->trials.count + 1 : 0;
  struct trial reference;
  comm_broadcast(rank->world, &first, sizeof first, 0);
  if (!agree(rank, !root || publish(rank, error)))
    return;
  comm_set_timeout(rank->world, rank->scenario.timeout_ns);
  if (!run_trial(rank, 0, 0, &reference))
    return;
  if (!agree(rank, !root || (record_reference(rank, &reference, error) && publish(rank, error))))
    return;
  if (!rescore_stored_trials(rank, &reference))
    return;
  uint64_t start_ns = clock_now_ns();
  for (uint64_t number = first; number <= planned_trials(rank); number++) {
    struct trial trial;
    if (!run_trial(rank, number, reference.digest, &trial))
      return;
    if (!agree(rank, !root || record_trial(rank, &trial, first, start_ns, error)))
      return;
    bool stop = any_rank_is_to_stop(rank);
    if (stop && number < planned_trials(rank)) {
      rank->run.ending = ENDING_STOPPED;
      return;
    }
  }
  rank->run.ending = ENDING_COMPLETED;
}

static void work(struct rank *rank) {
  run_trials(rank);
  monitor_poll(&rank->monitor, true);
  status_exchange(rank, (struct rank_status){0});
  rank_records_collect(rank);
  /* In a host's record, only the EDAC counts cover the whole campaign. */
  for (size_t i = 0; i < rank->run.history.host_count; i++) {
    rank->run.history.hosts[i].unexpected = 0;
    rank->run.history.hosts[i].gbps = NAN;
  }
}

static json_t *build_result(struct rank *rank) {
  struct error error;
  json_t *result = result_so_far(rank, rank->run.ending);
  if (!trials_write_tables(rank->output.folder.text, result, &error) &&
      rank->run.ending != ENDING_FAILED)
    result_set_failure(result, &error);
  free_campaign(rank);
  return result;
}

const struct run_kind run_kind_campaign = {.is_campaign = true,
                                           .check_folder = check_folder,
                                           .check = check,
                                           .load_state = setup_initial_state,
                                           .start_output = start_output,
                                           .work = work,
                                           .build_result = build_result};
