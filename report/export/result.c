#include "report/export/result.h"

#include <inttypes.h>
#include <math.h>

#include "base/numbers.h"
#include "base/statistics.h"
#include "report/export/log_lines.h"
#include "report/export/result_detectors.h"
#include "report/export/result_hosts.h"
#include "report/records/host_verdicts.h"
#include "report/text/phrase.h"

static double ratio(double part, double whole) {
  return whole > 0 ? part / whole : NAN;
}

json_t *result_begin(enum ending ending, const struct error *error) {
  json_t *result = json_pack("{si ss}", "schema", RESULT_SCHEMA, "version", TRAINMEM_VERSION);
  if (ending == ENDING_NONE)
    result_set_ending(result, RESULT_RUNNING, CODE_SYSTEM, NULL);
  else if (ending == ENDING_FAILED)
    result_set_failure(result, error);
  else if (ending == ENDING_LOST)
    result_set_ending(result, RESULT_UNRECOVERABLE, CODE_UNRECOVERABLE, error->message);
  else if (ending == ENDING_STOPPED)
    result_set_ending(result, RESULT_STOPPED, CODE_STOPPED, NULL);
  else
    result_set_ending(result, RESULT_COMPLETED, CODE_OK, NULL);
  return result;
}

/* Returns {p50, p99, max} in seconds, with `unit` appended to each key. */
static json_t *percentiles(const struct histogram *histogram, const char *unit) {
  static const char *const names[] = {"p50", "p99", "max"};
  static const double shares[] = {0.5, 0.99, 1};
  json_t *object = json_object();
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    double seconds =
        histogram->count ? clock_seconds(histogram_percentile(histogram, shares[i])) : NAN;
    json_put(object, phrase_format("%s%s", names[i], unit).text, json_figure(seconds));
  }
  return object;
}

/* A rank's stopwatch counts all time between pieces of work as idle, including the time that it
 * spends writing logs and totals. A single rank waits for nobody, so its idle time is overhead. */
static json_t *times(const double *time_s, bool alone) {
  json_t *object = json_object();
  for (int i = 0; i < ACTIVITY_COUNT; i++)
    if (i != ACTIVITY_MEMTEST || time_s[i] > 0)
      json_put(object, activity_names[i], json_figure(time_s[i]));
  if (alone) {
    json_put(object, "idle", json_figure(0));
    json_put(object, "overhead", json_figure(time_s[ACTIVITY_IDLE]));
  }
  return object;
}

/* The memory test is no part of training, so it is not what holds training back. */
static const char *largest_activity(json_t *figures) {
  const char *largest = NULL;
  const char *name = NULL;
  json_t *figure = NULL;
  json_object_foreach(figures, name, figure) {
    if (strcmp(name, activity_names[ACTIVITY_MEMTEST]) == 0)
      continue;
    if (!largest || json_number_value(figure) > json_figure_at(figures, largest))
      largest = name;
  }
  return largest;
}

static double series_gbps(const struct series *series, const int *points, int count) {
  double bytes = 0;
  double seconds = 0;
  for (int i = 0; i < count; i++) {
    bytes += series->bytes[points[i]];
    seconds += series->seconds[points[i]];
  }
  return ratio(bytes / 1e9, seconds);
}

static void put_series(json_t *result, const struct series *series) {
  double width_s = clock_seconds(series->width_ns);
  json_t *list = json_array();
  int points[SERIES_POINTS];
  int count = 0;
  for (int i = 0; i < SERIES_POINTS; i++) {
    if (series->seconds[i] <= 0)
      continue;
    points[count++] = i;
    json_array_append_new(list, json_pack("{sf so}", "t_s", i * width_s, "gbps",
                                          json_figure(series_gbps(series, &i, 1))));
  }
  int quarter = count >= 8 ? count / 4 : 0;
  double first_gbps = series_gbps(series, points, quarter);
  double last_gbps = series_gbps(series, points + count - quarter, quarter);
  json_put(result, "bandwidth.drift", json_figure(last_gbps / first_gbps - 1));
  json_put(result, "bandwidth.series_interval_s", json_figure(width_s));
  json_put(result, "bandwidth.series", list);
}

static void put_speed(json_t *result, const struct run_history *history) {
  const struct kept_steps *kept = &history->stats.kept;
  double wall_s = clock_seconds(history->state.wall_ns);
  double gbps = ratio((double)kept->useful_bytes / 1e9, run_history_training_s(history));
  bool stepped = history->state.steps > 0;
  double all_s = 0;
  double ceiling_gbps = 0;
  for (int i = 0; i < ACTIVITY_COUNT; i++)
    all_s += kept->time_s[i];
  /* A run that died before it saved its history has only its step log, which has no times by
   * activity. */
  bool timed = all_s > 0 || !stepped;
  json_t *time = timed ? times(kept->time_s, result_has_one_rank(result)) : json_null();
  for (size_t i = 0; i < history->host_count; i++)
    if (history->hosts[i].ranks)
      ceiling_gbps += history->hosts[i].ceiling_gbps;
  json_put(result, "wall_s", json_figure(wall_s));
  json_put(result, "step_seconds", percentiles(&kept->step_ns, ""));
  json_put(result, "bytes.useful", json_total(kept->useful_bytes));
  json_put(result, "bytes.protection", json_total(history->stats.sums[COUNTER(protection_bytes)]));
  json_put(result, "bytes.replay", json_total(history->stats.sums[COUNTER(replay_bytes)]));
  json_put(result, "bandwidth.sustained_gbps", json_figure(stepped ? gbps : NAN));
  json_put(result, "bandwidth.ceiling_gbps", json_figure(ceiling_gbps > 0 ? ceiling_gbps : NAN));
  json_put(result, "bandwidth.bound_by", json_text(stepped ? largest_activity(time) : NULL));
  put_series(result, &history->stats.series);
  json_put(result, "time", time);
  json_put(result, "goodput", json_figure(ratio(all_s - kept->time_s[ACTIVITY_RECOVERY], all_s)));
  json_put(result, "data.stall_s", json_figure(history->stats.stall_s));
}

json_t *result_named_counts(const char *const *names, const uint64_t *values, size_t count) {
  json_t *object = json_object();
  for (size_t i = 0; i < count; i++)
    json_put(object, names[i], json_count(values[i]));
  return object;
}

static uint64_t decided_faults(const struct fault_counts *counts) {
  uint64_t decided = 0;
  for (int outcome = 0; outcome < OUTCOME_COUNT; outcome++)
    decided += counts->outcomes[outcome];
  return decided;
}

void result_set_faults(json_t *result, const struct fault_counts *counts) {
  uint64_t open = counts->planned - min_u64(counts->planned, decided_faults(counts));
  uint64_t classes[CLASS_COUNT + 1] = {0}; /* the last is for CLASS_NONE */
  for (enum outcome outcome = 0; outcome < OUTCOME_COUNT; outcome++)
    classes[fault_class_of(outcome, false)] += counts->outcomes[outcome];
  classes[CLASS_SDC] -= counts->silent_due;
  classes[CLASS_DUE] += counts->silent_due;
  json_put(result, "faults.planned", json_count(counts->planned));
  json_put(result, "faults.classes", result_named_counts(fault_class_names, classes, CLASS_COUNT));
  json_put(result, "faults.outcomes",
           result_named_counts(outcome_names, counts->outcomes, OUTCOME_COUNT));
  json_put(result, "faults.open", json_count(open));
  json_put(result, "faults.collisions", json_count(counts->collisions));
}

static struct fault_counts counted_faults(const long double *sums) {
  struct fault_counts counts = {.planned = (uint64_t)sums[COUNTER(faults.planned)],
                                .silent_due = (uint64_t)sums[COUNTER(faults.silent_due)],
                                .collisions = (uint64_t)sums[COUNTER(faults.collisions)]};
  for (size_t i = 0; i < OUTCOME_COUNT; i++)
    counts.outcomes[i] = (uint64_t)sums[COUNTER(faults.outcomes) + i];
  return counts;
}

/* The ranks count a silent fault once, when its outcome is decided. A later restore may undo the
 * fault or carry it forward, and the saved history does not say which silent faults stopped a
 * trial. So after any restore, only the merged journals can split them into DUE and SDC. */
static void withhold_unknown_classes(json_t *result, const struct run_history *history) {
  bool restored = history->state.epoch > 0 || history->state.launch > 1;
  if (restored && json_count_at(result, "faults.outcomes.silent") > 0) {
    json_put(result, "faults.classes.due", json_null());
    json_put(result, "faults.classes.sdc", json_null());
  }
}

static void put_faults(json_t *result, const struct run_stats *stats) {
  json_t *recovery = json_object();
  json_put(result, "faults.unexpected", json_total(stats->sums[COUNTER(unexpected)]));
  json_put(result, "faults.retired_bytes", json_total(stats->sums[COUNTER(retired)] * PAGE_BYTES));
  json_put(result, "faults.detection_latency", percentiles(&stats->latency_ns, "_s"));
  for (int rung = 0; rung < RUNG_COUNT; rung++) {
    const struct rung_record *record = &stats->rungs[rung];
    uint64_t count = record->total_ns.count;
    json_t *object = json_pack("{so}", "count", json_count(count));
    json_object_update_new(object, percentiles(&record->total_ns, "_s"));
    json_put(object, "phases",
             count ? log_line_phase_seconds(record->phases_ns, count) : json_null());
    json_put(recovery, rung_names[rung], object);
  }
  json_put(result, "recovery", recovery);
}

static void put_checkpoints(json_t *result, const struct run_history *history) {
  const struct checkpoint_stats *record = &history->stats.checkpoints;
  const struct run_state *state = &history->state;
  json_put(result, "checkpoint.by_default", json_boolean(state->checkpoints.by_default));
  json_put(result, "checkpoint.count", json_count(record->published));
  json_put(result, "checkpoint.newest_step",
           json_count_if(state->checkpoints.have_one, state->checkpoints.newest_step));
  json_put(result, "checkpoint.bytes", json_count_if(record->published, record->bytes));
  json_put(result, "checkpoint.stall", percentiles(&record->stall_ns, "_s"));
  json_put(result, "checkpoint.stall.total_s", json_figure(clock_seconds(record->stall_total_ns)));
  json_put(result, "checkpoint.write", percentiles(&record->write_ns, "_s"));
  json_put(result, "checkpoint.failed", json_count(record->failed));
  json_put(result, "checkpoint.damaged", json_count(record->damaged));
  json_put(result, "checkpoint.loads", json_count(record->loads));
  json_put(result, "checkpoint.page_cache_loads", json_count(record->cached_loads));
  json_put(result, "checkpoint.daly.mtbf_s",
           json_figure(record->stall_ns.count ? run_state_mtbf_s(state) : NAN));
  json_put(result, "checkpoint.daly.interval_s", json_figure(run_state_daly_interval_s(state)));
}

/* The mean time or steps to failure, with its 95% interval. `exposure` includes the last trial,
 * which the end of the run cut short. */
static json_t *mean_to_failure(double exposure, uint64_t losses) {
  struct interval expected = poisson_interval(losses);
  return json_pack("{so so so}", "mean", json_figure(ratio(exposure, (double)losses)), "low",
                   json_figure(ratio(exposure, expected.high)), "high",
                   json_figure(ratio(exposure, expected.low)));
}

static void put_losses(json_t *result, const struct run_history *history) {
  double training_s = 0;
  for (int i = 0; i < ACTIVITY_COUNT; i++)
    if (i != ACTIVITY_RECOVERY)
      training_s += history->stats.kept.time_s[i];
  /* Under per-host, a host that loses its state stops training, and no new trial begins. */
  uint64_t losses = history->state.losses - history->stats.stopped_trials;
  for (size_t i = 0; i < history->host_count; i++)
    losses += history->hosts[i].lost_step > 0;
  json_put(result, "mttf.losses", json_count(losses));
  json_put(result, "mttf.last_trial_steps",
           json_count(history->state.steps - history->state.trial_base));
  json_put(result, "mttf.seconds", mean_to_failure(training_s, losses));
  json_put(result, "mttf.steps", mean_to_failure((double)history->state.steps, losses));
}

static void put_scrub(json_t *result, const struct run_history *history) {
  double wall_s = clock_seconds(history->state.wall_ns);
  long double bytes = history->stats.sums[COUNTER(scrubbed_bytes)];
  json_put(result, "scrub.bytes", json_total(bytes));
  json_put(result, "scrub.passes", json_figure(history->stats.scrub_passes));
  json_put(result, "scrub.gbps", json_figure(ratio((double)bytes / 1e9, wall_s)));
  json_put(result, "scrub.time_share", json_figure(ratio(history->stats.scrub_s, wall_s)));
}

static json_t *rank_entry(const struct rank_record *record, const struct counters *counters,
                          int rank, bool alone) {
  json_t *entry = json_object();
  double time_s[ACTIVITY_COUNT];
  for (int i = 0; i < ACTIVITY_COUNT; i++)
    time_s[i] = clock_seconds(counters->time_ns[i]);
  json_put(entry, "rank", json_integer(rank));
  json_put(entry, "world_rank", json_integer(record->world_rank));
  json_put(entry, "host", json_text(record->host.name));
  bool works = record->place.role == ROLE_WORKER;
  json_put(entry, "role", json_text(works ? "worker" : "server"));
  json_put(entry, "stage", works ? json_integer(record->place.stage) : json_null());
  json_put(entry, "replica", works ? json_integer(record->place.replica) : json_null());
  json_put(entry, "tensor", works ? json_integer(record->place.tensor) : json_null());
  json_put(entry, "context", works ? json_integer(record->place.context) : json_null());
  json_put(entry, "expert", works ? json_integer(record->place.expert) : json_null());
  json_put(entry, "bound", json_boolean(record->bound));
  json_put(entry, "steps", json_count(counters->steps));
  json_put(entry, "busy_s", json_figure(counters_busy_s(counters)));
  json_put(entry, "gbps", json_figure(counters_gbps(counters)));
  json_put(entry, "time", times(time_s, alone));
  json_put(entry, "useful_bytes", json_count(counters->useful_bytes));
  json_put(entry, "planned_bytes", json_count(record->planned_bytes));
  json_put(entry, "peak_rss_bytes", json_count_if(record->peak_rss_bytes, record->peak_rss_bytes));
  json_put(entry, "huge_page_bytes", json_count(record->huge_page_bytes));
  json_put(entry, "unexpected", json_count(counters->unexpected));
  return entry;
}

static void put_ranks(json_t *result, const struct run_record *run) {
  json_t *ranks = json_array();
  int slowest = -1;
  double slowest_s = 0;
  uint64_t planned_bytes = 0;
  uint64_t peak_rss_bytes = 0;
  uint64_t directory_bytes = 0;
  uint64_t resident_bytes = 0;
  for (int rank = 0; rank < run->rank_count; rank++) {
    const struct counters *counters = &run->counters[rank];
    double step_s = ratio(counters_busy_s(counters), (double)counters->steps);
    json_array_append_new(ranks,
                          rank_entry(&run->ranks[rank], counters, rank, run->rank_count == 1));
    if (step_s > slowest_s)
      slowest = rank;
    slowest_s = fmax(slowest_s, step_s);
    directory_bytes += run->ranks[rank].directory_bytes;
    resident_bytes += run->ranks[rank].resident_bytes;
    planned_bytes = max_u64(planned_bytes, run->ranks[rank].planned_bytes);
    peak_rss_bytes = max_u64(peak_rss_bytes, run->ranks[rank].peak_rss_bytes);
  }
  json_put(result, "memory.planned_bytes", json_count(planned_bytes));
  json_put(result, "memory.peak_rss_bytes", json_count_if(peak_rss_bytes, peak_rss_bytes));
  json_put(result, "memory.resident_bytes", json_count_if(resident_bytes, resident_bytes));
  json_put(result, "cache.directory_bytes", json_count(directory_bytes));
  json_put(result, "slowest_rank", slowest >= 0 ? json_integer(slowest) : json_null());
  json_put(result, "ranks", ranks);
}

/* Lists the stragglers, the one that lost the most time first. */
static json_t *stragglers(const struct run_history *history) {
  json_t *list = json_array();
  for (size_t i = 0; i < MAX_STRAGGLERS; i++) {
    const struct straggler *one = &history->stats.stragglers[i];
    if (one->steps == 0)
      continue;
    size_t place = 0;
    while (json_figure_at(json_array_get(list, place), "lost_s") > one->lost_s)
      place++;
    json_t *entry =
        json_pack("{si so so so so}", "rank", one->rank, "host",
                  json_text(history->hosts[one->host_index].name), "steps", json_count(one->steps),
                  "last_step", json_count(one->last_step), "lost_s", json_figure(one->lost_s));
    json_array_insert_new(list, place, entry);
  }
  return list;
}

/* A tier that delivers less than this share of its modelled bandwidth gets a warning. */
#define MIN_SHARE_DELIVERED 0.9

/* Warns of each modelled tier that the machine could not keep up with, and of a short address
 * trace. */
static void warn_of_shortfalls(json_t *result) {
  uint64_t traced = json_count_at(result, "dram.traced_bursts");
  size_t i = 0;
  json_t *tier = NULL;
  json_array_foreach(json_at(result, "tiers"), i, tier) {
    double asked = json_figure_at(tier, "rank_gbps");
    double delivered = json_figure_at(tier, "measured.rank_gbps");
    if (delivered < MIN_SHARE_DELIVERED * asked)
      RESULT_WARN(
          result,
          "the modelled tier under %s is faster than this machine is under this load: a rank "
          "got %.3g of its %.4g GB/s, so the times are this machine's and not the tier's",
          json_string_value(json_array_get(json_at(tier, "regions"), 0)), delivered, asked);
  }
  if (!result_is_running(result) && traced < json_count_at(result, "scenario.dram.trace.bursts"))
    RESULT_WARN(result,
                "only %" PRIu64 " of dram.trace.bursts were written: the run had no more after "
                "dram.trace.step and dram.trace.skip",
                traced);
}

void result_set_history(json_t *result, const struct run_history *history) {
  json_put(result, "steps_completed", json_count(history->state.steps));
  json_put(result, "started_at", result_timestamp(history->stats.started_unix_s));
  json_put(result, "unattributed_losses", json_count(history->stats.unattributed_losses));
  json_put(result, "launches", json_count(history->state.launch));
  json_put(result, "loss.first", json_figure(history->stats.kept.first_loss));
  json_put(result, "loss.last", json_figure(history->stats.kept.last_loss));
  put_speed(result, history);
  put_faults(result, &history->stats);
  result_set_detectors(result, &history->stats);
  put_checkpoints(result, history);
  if (strcmp(json_text_at(result, "scenario.recovery.on_loss"), "restart") == 0)
    put_losses(result, history);
  else
    json_put(result, "mttf", json_null());
  put_scrub(result, history);
  result_set_counters(result, &history->stats);
  json_put(result, "stragglers", stragglers(history));
}

json_t *result_build(const struct run_record *run, const struct fault_counts *faults) {
  const struct run_history *history = &run->history;
  struct fault_counts counted = counted_faults(history->stats.sums);
  struct fault_counts counts = faults ? *faults : counted;
  json_t *result = result_begin(run->ending, &run->error);
  /* A run that ended normally may still have used wrong data, or have run on suspect hardware. */
  bool used_wrong_data = counts.outcomes[OUTCOME_SILENT] > 0 || history->stats.kept.wrong_step > 0;
  if (used_wrong_data && (run->ending == ENDING_COMPLETED || run->ending == ENDING_STOPPED))
    result_set_ending(result, RESULT_CORRUPT, CODE_CORRUPT, NULL);
  else if (run->ending == ENDING_COMPLETED && !hosts_are_sound(run))
    result_set_ending(result, RESULT_COMPLETED, CODE_SUSPECT, NULL);
  json_put(result, "digest", run->has_digest ? json_hex(run->digest) : json_null());
  json_put(result, "finite", run->has_digest ? json_boolean(!run->nonfinite) : json_null());
  json_object_update_new(result, json_deep_copy(run->setting));
  json_array_extend(json_at(result, "warnings"), history->stats.notes);
  if (history->stats.sums[COUNTER(refused)] > 0)
    result_add_warning(result, "spare frames ran out (memory.spare_frames), so pages that "
                               "keep failing stayed in use");
  bool asked_for_faults = json_array_size(json_at(result, "scenario.faults")) > 0;
  if (faults && faults->planned == 0 && asked_for_faults && run->ending == ENDING_COMPLETED)
    result_add_warning(result, "the scenario asks for faults, but none came before the run ended");
  /* The history counts a fault once it has an outcome, so the journals must hold at least as many.
   */
  if (faults && faults->planned < decided_faults(&counted))
    RESULT_WARN(result,
                "the ledger lacks at least %" PRIu64
                " faults, since files in journal/ were damaged or removed",
                decided_faults(&counted) - faults->planned);
  result_set_faults(result, &counts);
  if (!faults)
    withhold_unknown_classes(result, history);
  result_set_history(result, history);
  warn_of_shortfalls(result);
  json_put(result, "spares_left", json_integer(run->spares_left));
  result_set_hosts(result, run);
  put_ranks(result, run);
  return result;
}
