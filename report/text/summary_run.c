/* A run's summary: how it ended, how fast it went, and what became of its faults. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/text.h"
#include "report/export/result.h"
#include "report/text/summary_parts.h"
#include "report/text/verdict_text.h"

static const char *meaning_of_ending(const json_t *result) {
  if (result_is_running(result))
    return " so far";
  switch (result_exit_code(result)) {
  case CODE_OK:
    if (json_is_false(json_at(result, "finite")))
      return ", with no damage, but the training diverged to NaN or infinity";
    return ", state intact";
  case CODE_CORRUPT:
    if (json_count_at(result, "faults.outcomes.silent") > 0 &&
        json_figure_at(result, "faults.classes.sdc") == 0)
      return ", wrong data was used, in a trial that its fault then stopped";
    return ", wrong data was used without being detected";
  case CODE_STOPPED:
    return ", on a signal; --resume continues";
  default:
    return "";
  }
}

static void show_verdict(FILE *out, const json_t *result) {
  enum exit_code code = result_exit_code(result);
  uint64_t steps = json_count_at(result, "scenario.steps");
  uint64_t done = json_count_at(result, "steps_completed");
  struct complaint complaint = verdict_on_hosts(result);
  fprintf(out, "%.20s: %" PRIu64, json_text_at(result, "status"), done);
  if (steps)
    fprintf(out, " of %" PRIu64, steps);
  fprintf(out, " step%s in %s%s", plural(steps ? steps : done), seconds_at(result, "wall_s").text,
          meaning_of_ending(result));
  if (complaint.text[0] && (code == CODE_OK || code == CODE_SUSPECT))
    fprintf(out, ", but %s: suspect the hardware", complaint.text);
  else if (complaint.text[0])
    fprintf(out, "; %s", complaint.text);
  fprintf(out, " (exit %d)\n", code);
}

static double misses_a_step(const json_t *result, const char *event) {
  double total = 0;
  for (int part = 0; part < STEP_OTHER; part++)
    total += json_figure_at(json_at(json_at(result, "counters"), step_part_names[part]), event);
  return total / json_figure_at(result, "steps_completed");
}

static void show_gauges(FILE *out, const json_t *result) {
  const json_t *rows = json_at(result, "dram.row_buffer");
  if (json_is_number(json_at(result, "gpu.kernel_gbps")))
    summary_row(out, "gpu", "%s: %s kernels at %.0f GB/s while they ran%s%s",
                json_text_at(result, "machine.gpu"),
                show_count(json_count_at(result, "gpu.launches")).text,
                json_figure_at(result, "gpu.kernel_gbps"),
                json_text_at(result, "gpu.transport")[0] ? "; messages by " : "",
                json_text_at(result, "gpu.transport"));
  if (isfinite(misses_a_step(result, "cache_misses") + misses_a_step(result, "tlb_misses")))
    summary_row(out, "misses", "%s in the cache and %s in the TLB, each step",
                show_count((uint64_t)misses_a_step(result, "cache_misses")).text,
                show_count((uint64_t)misses_a_step(result, "tlb_misses")).text);
  if (json_is_object(rows))
    summary_row(out, "dram rows", "modelled: %.1f%% hit, %.1f%% empty, %.1f%% conflict",
                100 * json_figure_at(rows, "hit"), 100 * json_figure_at(rows, "empty"),
                100 * json_figure_at(rows, "conflict"));
}

static void show_bandwidth(FILE *out, const json_t *result) {
  double sustained = json_figure_at(result, "bandwidth.sustained_gbps");
  double ceiling = json_figure_at(result, "bandwidth.ceiling_gbps");
  const char *bound = json_text_at(result, "bandwidth.bound_by");
  summary_row(out, "bandwidth",
              "%.2f GB/s sustained, %.0f%% of the %.1f GB/s ceiling measured here", sustained,
              100 * sustained / ceiling, ceiling);
  bool idle = strcmp(bound, "idle") == 0; /* which earlier versions also said of a lone rank */
  if (strcmp(bound, "compute") == 0)
    summary_row(out, "",
                "bound by compute, not memory: to load the memory system, use compute=stream");
  else if (strcmp(bound, "overhead") == 0 || (idle && result_has_one_rank(result)))
    summary_row(out, "", "bound by trainmem's own overhead: use more steps, or a larger model");
  else if (bound[0])
    summary_row(out, "", "bound by %s", idle ? "waiting for other ranks" : bound);
  if (json_figure_at(result, "wall_s") >= 60 && isfinite(json_figure_at(result, "bandwidth.drift")))
    summary_row(out, "", "drifted by %+.1f%% from the first quarter of the run to the last",
                100 * json_figure_at(result, "bandwidth.drift"));
}

static void show_time(FILE *out, const json_t *result) {
  char shares[LINE_BYTES] = "";
  json_t *time = json_at(result, "time");
  const char *activity = NULL;
  json_t *seconds = NULL;
  double total = 0;
  json_object_foreach(time, activity, seconds) {
    total += json_number_value(seconds);
  }
  json_object_foreach(time, activity, seconds) {
    text_append(shares, sizeof shares, "%s%s %.0f%%", shares[0] ? ", " : "", activity,
                100 * json_number_value(seconds) / total);
  }
  if (total > 0)
    summary_row(out, "time", "%s", shares);
  summary_row(out, "step", "p50 %s, p99 %s, max %s; stalled on tokens for %s in all",
              seconds_at(result, "step_seconds.p50").text,
              seconds_at(result, "step_seconds.p99").text,
              seconds_at(result, "step_seconds.max").text, seconds_at(result, "data.stall_s").text);
}

static void show_sharing(FILE *out, const json_t *result) {
  const json_t *cache = json_at(result, "cache");
  const char *mode = json_text_at(result, "scenario.sync.mode");
  if (json_count_at(result, "pipeline.stages") > 1 &&
      json_is_number(json_at(result, "pipeline.measured_idle_fraction")))
    summary_row(
        out, "pipeline",
        "idle for %.1f%% of the passes; %.1f%% in theory, with equal stages and free messages",
        100 * json_figure_at(result, "pipeline.measured_idle_fraction"),
        100 * json_figure_at(result, "pipeline.idle_fraction"));
  if (json_count_at(result, "bytes.cache"))
    summary_row(
        out, "cache",
        "%s, %s: %.1f%% of reads hit; %s messages in %s transactions; %s of memory traffic; "
        "workers stalled "
        "for %s in all",
        json_text_at(result, "scenario.cache.protocol"),
        json_text_at(result, "scenario.cache.consistency"), 100 * json_figure_at(cache, "hit_rate"),
        show_count(json_count_at(cache, "protocol_messages")).text,
        show_count(json_count_at(cache, "bus_transactions")).text,
        size_at(result, "bytes.cache").text, seconds_at(cache, "stall_s").text);
  if (json_count_at(result, "sync.pushes_sent"))
    summary_row(out, "sync",
                "%s: reads were up to %" PRIu64 " step%s stale; the digest depends on timing", mode,
                json_count_at(result, "sync.max_staleness"),
                plural(json_count_at(result, "sync.max_staleness")));
}

static double busy_per_step_s(const json_t *rank) {
  return json_figure_at(rank, "busy_s") / fmax(1, json_figure_at(rank, "steps"));
}

static void show_slowest(FILE *out, const json_t *result) {
  const json_t *ranks = json_at(result, "ranks");
  const json_t *slowest = json_array_get(ranks, json_count_at(result, "slowest_rank"));
  const json_t *stragglers = json_at(result, "stragglers");
  const json_t *worst = json_array_get(stragglers, 0);
  double total = 0;
  for (size_t i = 0; i < json_array_size(ranks); i++)
    total += busy_per_step_s(json_array_get(ranks, i));
  char place[32] = "a server";
  if (json_is_integer(json_at(slowest, "stage")))
    text_format(place, sizeof place, "stage %" PRIu64, json_count_at(slowest, "stage"));
  if (total > 0 && json_array_size(ranks) > 1)
    summary_row(out, "slowest", "rank %" PRIu64 " (%s) on %s: busy for %s a step, %.2fx the mean",
                json_count_at(slowest, "rank"), place, json_text_at(slowest, "host"),
                show_seconds(busy_per_step_s(slowest)).text,
                busy_per_step_s(slowest) / total * (double)json_array_size(ranks));
  if (worst)
    summary_row(out, "straggler", "rank %" PRIu64 " on %s was %s behind over %" PRIu64 " step%s%s",
                json_count_at(worst, "rank"), json_text_at(worst, "host"),
                seconds_at(worst, "lost_s").text, json_count_at(worst, "steps"),
                plural(json_count_at(worst, "steps")),
                json_array_size(stragglers) > 1 ? "; result.json lists others" : "");
}

static void show_checkpoints(FILE *out, const json_t *result) {
  const json_t *record = json_at(result, "checkpoint");
  if (json_is_integer(json_at(record, "newest_step")) && json_count_at(record, "count"))
    summary_row(out, "checkpoints",
                "%" PRIu64 " of %s, the newest at step %" PRIu64 "; p50 stall %s, write %s",
                json_count_at(record, "count"), size_at(record, "bytes").text,
                json_count_at(record, "newest_step"), seconds_at(record, "stall.p50_s").text,
                seconds_at(record, "write.p50_s").text);
  if (strcmp(json_text_at(result, "scenario.checkpoint.every"), "auto") == 0 &&
      isfinite(json_figure_at(record, "daly.interval_s")))
    summary_row(out, "", "now every %s, by Daly's formula for %s between failures",
                seconds_at(record, "daly.interval_s").text, seconds_at(record, "daly.mtbf_s").text);
  if (json_count_at(record, "page_cache_loads"))
    summary_row(out, "",
                "the page cache, not the disk, may have served %" PRIu64 " of %" PRIu64 " load%s",
                json_count_at(record, "page_cache_loads"), json_count_at(record, "loads"),
                plural(json_count_at(record, "loads")));
}

/* A loss that no new trial followed is not among mttf.losses, so the verdicts are consulted too. */
static void show_losses(FILE *out, const json_t *result) {
  const json_t *mttf = json_at(result, "mttf");
  if (json_count_at(mttf, "losses"))
    summary_row(out, "mttf",
                "%s (95%%: %s to %s), or %.4g steps (%.4g to %.4g), from %" PRIu64 " lost trial%s",
                seconds_at(mttf, "seconds.mean").text, seconds_at(mttf, "seconds.low").text,
                seconds_at(mttf, "seconds.high").text, json_figure_at(mttf, "steps.mean"),
                json_figure_at(mttf, "steps.low"), json_figure_at(mttf, "steps.high"),
                json_count_at(mttf, "losses"), plural(json_count_at(mttf, "losses")));
  else if (isfinite(json_figure_at(mttf, "seconds.low")) && !verdict_shows_loss(result))
    summary_row(out, "mttf", "no trial was lost: over %s, or %.4g steps, by the 95%% interval",
                seconds_at(mttf, "seconds.low").text, json_figure_at(mttf, "steps.low"));
}

/* Such as "2 corrected, 1 latent". Counts of 0 are left out. */
static void list_outcomes(const json_t *faults, char *list, size_t size) {
  for (int i = 0; i < OUTCOME_COUNT; i++) {
    uint64_t count = json_count_at(json_at(faults, "outcomes"), outcome_names[i]);
    if (count)
      text_append(list, size, "%s%" PRIu64 " %s", list[0] ? ", " : "", count, outcome_names[i]);
  }
  if (json_count_at(faults, "open"))
    text_append(list, size, "%s%" PRIu64 " open", list[0] ? ", " : "",
                json_count_at(faults, "open"));
}

/* Such as ": 1 masked, 2 ce, 0 due, 0 sdc". */
static void list_classes(const json_t *faults, char *list, size_t size) {
  for (int i = 0; i < CLASS_COUNT; i++) {
    const json_t *count = json_at(json_at(faults, "classes"), fault_class_names[i]);
    const char *separator = list[0] ? ", " : ": ";
    if (json_is_integer(count))
      text_append(list, size, "%s%lld %s", separator, json_integer_value(count),
                  fault_class_names[i]);
    else if (count)
      text_append(list, size, "%s%s not yet known", separator, fault_class_names[i]);
  }
}

static void show_faults(FILE *out, const json_t *result) {
  const json_t *faults = json_at(result, "faults");
  uint64_t planned = json_count_at(faults, "planned");
  char classes[LINE_BYTES] = "";
  char outcomes[LINE_BYTES] = "";
  if (planned > 0)
    list_classes(faults, classes, sizeof classes);
  list_outcomes(faults, outcomes, sizeof outcomes);
  summary_row(out, "faults", "%" PRIu64 " planned%s; %" PRIu64 " unexpected", planned, classes,
              json_count_at(faults, "unexpected"));
  if (outcomes[0])
    summary_row(out, "", "by outcome: %s", outcomes);
  if (json_count_at(result, "faults.retired_bytes") || json_count_at(result, "faults.collisions"))
    summary_row(
        out, "", "%s of pages retired; %" PRIu64 " faults struck a word that was already wrong",
        size_at(result, "faults.retired_bytes").text, json_count_at(result, "faults.collisions"));
  if (json_count_at(result, "scrub.bytes"))
    summary_row(out, "scrub", "%.1f passes, reading %.2f GB/s and taking %.1f%% of the time",
                json_figure_at(result, "scrub.passes"), json_figure_at(result, "scrub.gbps"),
                100 * json_figure_at(result, "scrub.time_share"));
}

static void show_recovery(FILE *out, const json_t *result) {
  const char *label = "recovery";
  const char *name = NULL;
  json_t *rung = NULL;
  json_object_foreach(json_at(result, "recovery"), name, rung) {
    if (json_count_at(rung, "count") == 0)
      continue;
    summary_row(out, label, "%s x%" PRIu64 ": p50 %s, p99 %s, max %s", name,
                json_count_at(rung, "count"), seconds_at(rung, "p50_s").text,
                seconds_at(rung, "p99_s").text, seconds_at(rung, "max_s").text);
    label = "";
    if (strcmp(name, "correct") == 0)
      continue;
    char phases[LINE_BYTES] = "";
    for (int i = 0; i < PHASE_COUNT; i++)
      text_append(phases, sizeof phases, "%s%s %s", i ? ", " : "", phase_names[i],
                  show_seconds(json_figure_at(json_at(rung, "phases"), phase_names[i])).text);
    summary_row(out, label, "  %s", phases);
  }
}

void summary_of_result(FILE *out, const json_t *result, const char *folder) {
  bool stepped = json_count_at(result, "steps_completed") > 0;
  show_verdict(out, result);
  summary_show_job(out, result);
  summary_show_dates(out, result);
  if (isfinite(json_figure_at(result, "loss.first")))
    summary_row(out, "loss", "%.4f at the first step, %.4f at the last",
                json_figure_at(result, "loss.first"), json_figure_at(result, "loss.last"));
  if (stepped) {
    show_bandwidth(out, result);
    show_time(out, result);
    show_sharing(out, result);
    show_gauges(out, result);
  }
  if (stepped)
    show_slowest(out, result);
  summary_row(out, "memory", "%s planned and %s at peak, on the largest rank",
              size_at(result, "memory.planned_bytes").text,
              size_at(result, "memory.peak_rss_bytes").text);
  if (json_is_true(json_at(result, "scenario.memory.share_weights")))
    summary_row(out, "", "%s resident on all ranks together, with weights shared",
                size_at(result, "memory.resident_bytes").text);
  summary_show_tiers(out, result);
  summary_show_sources(out, result);
  show_faults(out, result);
  show_recovery(out, result);
  show_checkpoints(out, result);
  show_losses(out, result);
  summary_show_hosts(out, result);
  if (stepped && isfinite(json_figure_at(result, "goodput")))
    summary_row(out, "goodput", "%.1f%%", 100 * json_figure_at(result, "goodput"));
  if (json_text_at(result, "digest")[0])
    summary_row(out, "digest", "%s", json_text_at(result, "digest"));
  summary_show_warnings(out, result);
  summary_row(out, "output", "%s", folder);
}
