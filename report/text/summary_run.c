/* The summary of a run: how it ended, how fast it went, and what became of its faults. */
#include <inttypes.h>
#include <math.h>

#include "base/units.h"
#include "report/records/records.h"
#include "report/text/summary_parts.h"

static void show_ending(FILE *out, const json_t *result) {
  struct phrase text = phrase_from_json(result, "{status}: {steps_completed} ");
  phrase_append_json(&text, result,
                     json_count_at(result, "scenario.steps")
                         ? "of {scenario.steps} step{scenario.steps:s}"
                         : "step{steps_completed:s}");
  phrase_append_json(&text, result, " in {wall_s:time}");
  fprintf(out, "%s, %s (exit %d)\n", text.text, wording_ending(result).text,
          result_exit_code(result));
}

static void show_bandwidth(FILE *out, const json_t *result) {
  double sustained = json_figure_at(result, "bandwidth.sustained_gbps");
  double ceiling = json_figure_at(result, "bandwidth.ceiling_gbps");
  summary_row(
      out, "bandwidth",
      phrase_format(
          "%.2f GB/s of memory traffic, %.0f%% of this machine's measured peak of %.1f GB/s",
          sustained, 100 * sustained / ceiling, ceiling)
          .text);
  if (json_figure_at(result, "wall_s") >= 60 && isfinite(json_figure_at(result, "bandwidth.drift")))
    summary_json_row(
        out, "", result,
        "changed by {bandwidth.drift:+.1%} from the first quarter of the run to the last");
  summary_row(out, "bottleneck", wording_bottleneck(result).text);
}

static void show_time(FILE *out, const json_t *result) {
  struct phrase shares = {""};
  const char *activity = NULL;
  json_t *seconds = NULL;
  double total = 0;
  json_object_foreach(json_at(result, "time"), activity, seconds) {
    total += json_number_value(seconds);
  }
  json_object_foreach(json_at(result, "time"), activity, seconds) {
    phrase_append_item(&shares, "%s %.0f%%", wording_explain(activity),
                       100 * json_number_value(seconds) / total);
  }
  if (total > 0)
    summary_row(out, "time spent", shares.text);
  summary_json_row(out, "step time", result,
                   "median {step_seconds.p50:time}, p99 {step_seconds.p99:time}, max "
                   "{step_seconds.max:time}; {data.stall_s:time} in total waiting for input data");
}

static void show_communication(FILE *out, const json_t *result) {
  if (json_count_at(result, "pipeline.stages") > 1 &&
      json_is_number(json_at(result, "pipeline.measured_idle_fraction")))
    summary_row(out, "pipeline", phrase_format("bubble of %s", wording_bubble(result).text).text);
  if (json_count_at(result, "bytes.cache"))
    summary_json_row(out, "cache", result,
                     "of parameters, with the {scenario.cache.protocol} protocol and "
                     "{scenario.cache.consistency} consistency: {cache.hit_rate:.1%} hit rate; "
                     "{cache.protocol_messages:count} messages in {cache.bus_transactions:count} "
                     "transactions; {bytes.cache:size} of memory traffic; workers stalled for "
                     "{cache.stall_s:time} in total");
  if (json_count_at(result, "sync.pushes_sent"))
    summary_json_row(out, "staleness", result,
                     "sync.mode={scenario.sync.mode}: weights were up to {sync.max_staleness} "
                     "step{sync.max_staleness:s} old when read, so the result depends on timing");
}

static double misses_per_step(const json_t *result, const char *event) {
  double total = 0;
  for (int part = 0; part < STEP_OTHER; part++)
    total += json_figure_at(json_at(json_at(result, "counters"), step_part_names[part]), event);
  return total / json_figure_at(result, "steps_completed");
}

static void show_hardware_counters(FILE *out, const json_t *result) {
  double cache_misses = misses_per_step(result, "cache_misses");
  double tlb_misses = misses_per_step(result, "tlb_misses");
  if (json_is_number(json_at(result, "gpu.kernel_gbps"))) {
    struct phrase text =
        phrase_from_json(result, "{machine.gpu}: {gpu.launches:count} kernel launches, "
                                 "{gpu.kernel_gbps:.0f} GB/s while kernels ran");
    if (json_text_at(result, "gpu.transport")[0])
      phrase_append_json(&text, result, "; communication over {gpu.transport}");
    summary_row(out, "GPU", text.text);
  }
  if (isfinite(cache_misses + tlb_misses))
    summary_row(out, "CPU misses",
                phrase_format("%s cache misses and %s TLB misses per step",
                              show_count((uint64_t)cache_misses).text,
                              show_count((uint64_t)tlb_misses).text)
                    .text);
  if (json_is_object(json_at(result, "dram.row_buffer")))
    summary_json_row(out, "DRAM model", json_at(result, "dram.row_buffer"),
                     "row buffer: {hit:.1%} hits, {empty:.1%} empty, {conflict:.1%} conflicts");
}

static double busy_per_step_s(const json_t *rank) {
  return json_figure_at(rank, "busy_s") / fmax(1, json_figure_at(rank, "steps"));
}

static void show_slowest(FILE *out, const json_t *result) {
  const json_t *ranks = json_at(result, "ranks");
  const json_t *slowest = json_array_get(ranks, json_count_at(result, "slowest_rank"));
  const json_t *stragglers = json_at(result, "stragglers");
  double mean_s = 0;
  for (size_t i = 0; i < json_array_size(ranks); i++)
    mean_s += busy_per_step_s(json_array_get(ranks, i)) / (double)json_array_size(ranks);
  if (mean_s > 0 && json_array_size(ranks) > 1) {
    struct phrase text = wording_rank(slowest);
    phrase_append(&text, ": busy for %s per step, %.2fx the mean",
                  show_seconds(busy_per_step_s(slowest)).text, busy_per_step_s(slowest) / mean_s);
    summary_row(out, "slowest", text.text);
  }
  if (json_array_size(stragglers) > 0)
    summary_json_row(out, "straggler", json_array_get(stragglers, 0),
                     "rank {rank} on {host} fell {lost_s:time} behind over {steps} step{steps:s}");
  if (json_array_size(stragglers) > 1)
    summary_row(out, "", "result.json lists the other stragglers");
}

static void show_memory(FILE *out, const json_t *result) {
  summary_json_row(
      out, "memory use", json_at(result, "memory"),
      "{planned_bytes:size} planned and {peak_rss_bytes:size} peak RSS, on the largest rank");
  if (json_is_true(json_at(result, "scenario.memory.share_weights")))
    summary_json_row(
        out, "", result,
        "{memory.resident_bytes:size} resident over all ranks, counting shared weights once");
}

/* Such as "1 masked (no effect), 2 corrected (CE), ...". Version 0.1 did not give classes. */
static struct phrase list_classes(const json_t *classes) {
  struct phrase list = {""};
  for (int i = 0; i < CLASS_COUNT; i++) {
    const json_t *count = json_at(classes, fault_class_names[i]);
    const char *name = wording_explain(fault_class_names[i]);
    if (json_is_integer(count))
      phrase_append_item(&list, "%lld %s", json_integer_value(count), name);
    else if (count)
      phrase_append_item(&list, "%s not yet known", name);
  }
  return list;
}

/* Such as "2 corrected, 1 fatal". Counts of 0 are left out. */
static struct phrase list_outcomes(const json_t *faults) {
  struct phrase list = {""};
  for (int i = 0; i < OUTCOME_COUNT; i++) {
    uint64_t count = json_count_at(json_at(faults, "outcomes"), outcome_names[i]);
    if (count)
      phrase_append_item(&list, "%" PRIu64 " %s", count, wording_explain(outcome_names[i]));
  }
  if (json_count_at(faults, "open"))
    phrase_append_item(&list, "%" PRIu64 " still pending", json_count_at(faults, "open"));
  return list;
}

static void show_faults(FILE *out, const json_t *result) {
  const json_t *faults = json_at(result, "faults");
  summary_json_row(
      out, "faults", faults,
      "{planned} scheduled for injection; {unexpected} error{unexpected:s} detected that "
      "trainmem did not inject");
  if (json_count_at(faults, "planned") > 0)
    summary_row(out, "by class", list_classes(json_at(faults, "classes")).text);
  summary_row(out, "by outcome", list_outcomes(faults).text);
  if (json_count_at(faults, "retired_bytes") || json_count_at(faults, "collisions"))
    summary_json_row(out, "", faults,
                     "{retired_bytes:size} of pages retired; {collisions} faults hit an ECC word "
                     "that was already faulty");
  if (json_count_at(result, "scrub.bytes"))
    summary_json_row(
        out, "scrubbing", json_at(result, "scrub"),
        "{passes:.1f} passes over memory at {gbps:.2f} GB/s, taking {time_share:.1%} of the time");
}

static void show_recovery(FILE *out, const json_t *result) {
  const char *label = "recovery";
  for (int i = 0; i < RUNG_COUNT; i++) {
    const json_t *rung = json_at(json_at(result, "recovery"), rung_names[i]);
    if (json_count_at(rung, "count") == 0)
      continue;
    struct phrase text = phrase_format("%" PRIu64 " by %s", json_count_at(rung, "count"),
                                       wording_explain(rung_names[i]));
    phrase_append_json(&text, rung, ": median {p50_s:time}, p99 {p99_s:time}, max {max_s:time}");
    summary_row(out, label, text.text);
    label = "";
    if (i != RUNG_CORRECT)
      summary_json_row(
          out, label, json_at(rung, "phases"),
          "  mean: detect {detect:time}, agree {agree:time}, fetch {fetch:time}, verify "
          "{verify:time}, replay {replay:time}");
  }
}

static void show_checkpoints(FILE *out, const json_t *result) {
  const json_t *record = json_at(result, "checkpoint");
  if (json_is_integer(json_at(record, "newest_step")) && json_count_at(record, "count"))
    summary_json_row(
        out, "checkpoints", record,
        "{count} written, of {bytes:size} each, the newest at step {newest_step}; median "
        "training stall {stall.p50_s:time}, median write time {write.p50_s:time}");
  if (strcmp(json_text_at(result, "scenario.checkpoint.every"), "auto") == 0 &&
      isfinite(json_figure_at(record, "daly.interval_s")))
    summary_json_row(
        out, "", record,
        "now every {daly.interval_s:time}, by Daly's formula for an MTBF of {daly.mtbf_s:time}");
  if (json_count_at(record, "page_cache_loads"))
    summary_json_row(out, "", record,
                     "{page_cache_loads} of {loads} load{loads:s} may have come from the page "
                     "cache, not the disk");
}

static void show_mttf(FILE *out, const json_t *result) {
  const json_t *mttf = json_at(result, "mttf");
  /* A failure that no new trial followed is not in mttf.losses, so look at the verdicts too. */
  bool any_loss =
      result_exit_code(result) == CODE_UNRECOVERABLE || result_count_hosts(result).any_loss;
  if (json_count_at(mttf, "losses"))
    summary_json_row(out, "MTTF", mttf,
                     "{seconds.mean:time} (95% CI {seconds.low:time} to {seconds.high:time}), or "
                     "{steps.mean:.4g} steps ({steps.low:.4g} to {steps.high:.4g}), from {losses} "
                     "fatal failure{losses:s}");
  else if (isfinite(json_figure_at(mttf, "seconds.low")) && !any_loss)
    summary_json_row(
        out, "MTTF", mttf,
        "no fatal failure, so over {seconds.low:time}, or {steps.low:.4g} steps (95% CI)");
}

void summary_of_result(FILE *out, const json_t *result, const char *folder) {
  bool has_steps = json_count_at(result, "steps_completed") > 0;
  show_ending(out, result);
  summary_show_job(out, result);
  summary_show_dates(out, result);
  if (isfinite(json_figure_at(result, "loss.first")))
    summary_json_row(out, "loss", result,
                     "{loss.first:.4f} at the first step, {loss.last:.4f} at the last");
  if (has_steps) {
    show_bandwidth(out, result);
    show_time(out, result);
    show_communication(out, result);
    show_hardware_counters(out, result);
    show_slowest(out, result);
  }
  show_memory(out, result);
  summary_show_tiers(out, result);
  summary_show_fault_sources(out, result);
  show_faults(out, result);
  show_recovery(out, result);
  show_checkpoints(out, result);
  show_mttf(out, result);
  summary_show_hosts(out, result);
  if (has_steps && isfinite(json_figure_at(result, "goodput")))
    summary_json_row(out, "goodput", result,
                     "{goodput:.1%} of the time was not lost to recovery or checkpoints");
  summary_row(out, "digest", json_text_at(result, "digest")); /* scripts read this row */
  summary_show_warnings(out, result);
  summary_row(out, "output", folder);
}
