/* Opens the entries of a job's fault list, and warns of those that are unlikely to strike. */
#include <inttypes.h>
#include <math.h>

#include "base/heap.h"
#include "base/text.h"
#include "run/job/job.h"
#include "workload/analysis/traffic.h"

/* With fewer faults than this expected, more than nine runs in ten get none. */
static const double FEW_FAULTS = 0.1;

/* How long a step takes is not known before the run. These generous bounds decide only whether to
 * warn; the warning states what is known. */
static const double FASTEST_STEP_S = 1e-3;
static const double SLOWEST_BYTES_PER_S = 100e6;
static const double SLOWEST_START_S = 1;

static double longest_run_s(const struct job *job) {
  struct traffic traffic = {0};
  traffic_add_job(&traffic, &job->partition);
  double step_s = (double)traffic_useful_bytes(&traffic) / SLOWEST_BYTES_PER_S;
  return SLOWEST_START_S + (double)job->scenario->steps * step_s;
}

/* Returns whether a fault rate would give almost no faults, and if so writes the reason. */
static bool is_rare(const struct job *job, const struct rate *rate, char *why, size_t size) {
  const struct scenario *scenario = job->scenario;
  bool has_steps = scenario->given_steps >= 0;
  bool by_step = rate->period_ns == 0;
  double duration_s = scenario->duration_ns ? clock_seconds(scenario->duration_ns) : INFINITY;
  double per_s = rate->count / (by_step ? FASTEST_STEP_S : clock_seconds(rate->period_ns));
  double in_steps = rate->count * (double)scenario->steps;
  double in_duration = per_s * duration_s;
  if (rate->count <= 0)
    text_format(why, size, "0 are expected, since its rate is 0");
  else if (by_step && has_steps && in_steps < FEW_FAULTS)
    text_format(why, size, "%.2g are expected in this run's %s steps", in_steps,
                show_count(scenario->steps).text);
  else if (by_step && in_duration < FEW_FAULTS)
    text_format(
        why, size,
        "%.2g are expected in a step, which is %.2g in this run's %s even if a step takes only %s",
        rate->count, in_duration, show_seconds(duration_s).text, show_seconds(FASTEST_STEP_S).text);
  else if (in_duration < FEW_FAULTS)
    text_format(why, size, "%.2g are expected in this run's %s", in_duration,
                show_seconds(duration_s).text);
  else if (!by_step && has_steps && per_s * longest_run_s(job) < FEW_FAULTS)
    text_format(why, size,
                "%.2g are expected in an hour, or one in %s, and this run has only %s steps",
                3600 * per_s, show_seconds(1 / per_s).text, show_count(scenario->steps).text);
  else
    return false;
  return true;
}

/* An upper bound on the faults expected from an entry with a `count`. They are spread over the
 * steps, and `duration` may end the run long before most of those. */
static double expected_of_count(const struct job *job, const struct fault_source *source) {
  const struct scenario *scenario = job->scenario;
  const struct fault_spec *spec = source->spec;
  bool spread_over_steps =
      spec->kind >= 0 && spec->step < 0 && !source->rate.given && scenario->given_steps >= 0;
  if (!spread_over_steps || scenario->duration_ns == 0)
    return INFINITY;
  double most_steps = clock_seconds(scenario->duration_ns) / FASTEST_STEP_S;
  return fmax(1, (double)spec->count) * most_steps / (double)scenario->steps;
}

static const char *remedy_for(const struct fault_source *source) {
  if (!source->spec->table.text[0])
    return "raise `rate`, or give a `count` in its place";
  if (source->devices == 0)
    return "raise `devices`, and set `acceleration`";
  return source->spec->acceleration > 0
             ? "raise `acceleration`, or let a step stand for a longer `step_time`"
             : "a table's rates are those of real chips, so set `acceleration`, and `step_time` "
               "for the time that a step stands for";
}

static void warn_if_no_faults_come(struct job *job, size_t entry) {
  const struct fault_source *source = &job->sources[entry];
  const struct fault_trace *trace = &source->trace;
  bool replayed = source->spec->replay.text[0];
  char why[256];
  if (source->spec->count == 0)
    job_warn(job, "faults.%zu will give no faults: 0 are expected, since its `count` is 0", entry);
  else if (replayed && trace->count == 0)
    job_warn(job,
             "faults.%zu will give no faults: 0 are expected, since none struck in the run "
             "that it replays",
             entry);
  else if (replayed && trace->faults[0].step > job->scenario->steps)
    job_warn(job,
             "faults.%zu will give no faults: 0 are expected, since the first that it replays "
             "is in step %" PRIu64 ", after the last; raise `steps`",
             entry, trace->faults[0].step);
  else if (expected_of_count(job, source) < FEW_FAULTS)
    job_warn(job,
             "faults.%zu will almost surely give no faults: at most %.2g are expected, since they "
             "are spread over `steps`, and `duration` ends the run long before; set steps=null",
             entry, expected_of_count(job, source));
  else if (source->rate.given && is_rare(job, &source->rate, why, sizeof why))
    job_warn(job, "faults.%zu will almost surely give no faults: %s; %s", entry, why,
             remedy_for(source));
}

static void warn_of_log(struct job *job, size_t entry) {
  const struct fault_source *source = &job->sources[entry];
  const char *log = source->spec->log.text;
  if (source->trace.unused_lines > 0) {
    char unused[512];
    fault_trace_describe_unused(&source->trace, unused, sizeof unused);
    job_warn(job, "faults.%zu: in %.400s, %s", entry, log, unused);
  }
  if (source->trace.merged_without_times)
    job_warn(job,
             "faults.%zu: %.600s has no times, so reports that follow each other were taken "
             "for one error; save the log with its time stamps",
             entry, log);
}

bool job_open_faults(struct job *job, struct error *error) {
  const struct scenario *scenario = job->scenario;
  const struct fault_spec *late = NULL; /* there may be thousands, so only the first is named */
  job->sources = heap_calloc(scenario->fault_count, sizeof *job->sources);
  for (size_t i = 0; i < scenario->fault_count; i++) {
    job->source_count++; /* a source that fails to open must be freed too */
    if (!fault_source_open(&job->sources[i], &scenario->faults[i], &job->partition, &job->dram,
                           error))
      return scenario_blame_fault(scenario, i, error);
    warn_of_log(job, i);
    if (!scenario->is_campaign)
      warn_if_no_faults_come(job, i);
    if (!late && scenario->faults[i].step > (int64_t)scenario->steps)
      late = &scenario->faults[i];
  }
  if (late)
    job_warn(job,
             "faults.%td is aimed at step %" PRId64 ", after the last, so it will not be injected",
             late - scenario->faults, late->step);
  return true;
}
