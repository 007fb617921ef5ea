#include "report/summary.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "base/text.h"
#include "report/result.h"

enum { LABEL_COLUMNS = 14, SCREEN_COLUMNS = 100, LINE_BYTES = 1400 };

void summary_fold(FILE *out, int indent, const char *text) {
  int column = indent;
  while (*text) {
    int spaces = (int)strspn(text, " ");
    int length = spaces + (int)strcspn(text + spaces, " ");
    if (column > indent && column + length > SCREEN_COLUMNS) {
      column = fprintf(out, "\n%*s", indent, "") - 1;
      text += spaces;
      length -= spaces;
    }
    fprintf(out, "%.*s", length, text);
    column += length;
    text += length;
  }
  fputc('\n', out);
}

void summary_row(FILE *out, const char *label, const char *format, va_list args) {
  char text[LINE_BYTES];
  vsnprintf(text, sizeof text, format, args);
  text_make_printable(text);
  fprintf(out, "  %-*s", LABEL_COLUMNS - 2, label);
  summary_fold(out, LABEL_COLUMNS, text);
}

PRINTF_LIKE(3) static void row(FILE *out, const char *label, const char *format, ...) {
  va_list args;
  va_start(args, format);
  summary_row(out, label, format, args);
  va_end(args);
}

static const char *plural(uint64_t count) {
  return count == 1 ? "" : "s";
}

static struct shown size_at(const json_t *root, const char *path) {
  return show_size(json_count_at(root, path));
}

static struct shown seconds_at(const json_t *root, const char *path) {
  return show_seconds(json_figure_at(root, path));
}

static struct shown show_bandwidth_limit(double gbps) {
  struct shown shown;
  text_format(shown.text, sizeof shown.text, "%.4g GB/s from each rank", gbps);
  return shown;
}

static void show_job(FILE *out, const json_t *root) {
  uint64_t stages = json_count_at(root, "pipeline.stages");
  uint64_t replicas = json_count_at(root, "pipeline.replicas");
  bool table = strcmp(json_text_at(root, "model.type"), "embedding") == 0;
  if (table)
    row(out, "model", "an embedding table of %" PRIu64 " rows by %" PRIu64,
        json_count_at(root, "model.vocabulary"), json_count_at(root, "model.hidden"));
  else
    row(out, "model", "%s, %" PRIu64 " layers, hidden %" PRIu64 ", %s parameters%s",
        json_text_at(root, "model.type"), json_count_at(root, "model.layers"),
        json_count_at(root, "model.hidden"),
        show_count(json_count_at(root, "model.parameters")).text,
        strcmp(json_text_at(root, "scenario.precision"), "bf16") == 0 ? ", in bf16" : "");
  if (json_text_at(root, "model.fit")[0])
    row(out, "fit", "%s", json_text_at(root, "model.fit"));
  row(out, "job",
      "%" PRIu64 " stage%s x %" PRIu64 " replica%s, %s, compute %s, ecc %s, redundancy %s, %s",
      stages, plural(stages), replicas, plural(replicas),
      table ? json_text_at(root, "scenario.cache.protocol")
            : json_text_at(root, "scenario.pipeline.schedule"),
      json_text_at(root, "scenario.compute"), json_text_at(root, "scenario.memory.ecc"),
      json_text_at(root, "scenario.recovery.redundancy"), json_text_at(root, "scenario.isa"));
  const char *placement = json_text_at(root, "scenario.sharding.placement");
  if (strcmp(placement, "dedicated") == 0)
    row(out, "servers",
        "%" PRIu64 ", with %s to %s of master each; the largest is %.2g%% above the mean",
        json_count_at(root, "sharding.owners"), size_at(root, "sharding.least_bytes").text,
        size_at(root, "sharding.most_bytes").text,
        100 * json_figure_at(root, "sharding.imbalance"));
  if (strcmp(placement, "replicated") == 0)
    row(out, "placement",
        "replicated: gradients are all-reduced, and every worker updates all of its stage");
  if (json_is_object(json_at(root, "link")))
    row(out, "link", "modelled: %s latency, %s", seconds_at(root, "link.latency_s").text,
        json_is_number(json_at(root, "link.gbps"))
            ? show_bandwidth_limit(json_figure_at(root, "link.gbps")).text
            : "no limit on bandwidth");
}

static void show_tier(FILE *out, const json_t *tier) {
  const json_t *regions = json_at(tier, "regions");
  char text[LINE_BYTES] = "";
  for (size_t i = 0; i < json_array_size(regions); i++)
    text_append(text, sizeof text, "%s%s", i ? ", " : "",
                json_is_string(json_array_get(regions, i))
                    ? json_string_value(json_array_get(regions, i))
                    : "");
  if (strcmp(json_text_at(tier, "name"), "modelled") != 0)
    text_append(text, sizeof text, " on %.300s", json_text_at(tier, "name"));
  else if (json_is_string(json_at(tier, "preset")))
    text_append(text, sizeof text, " on a tier based on %.40s", json_text_at(tier, "preset"));
  else
    text_append(text, sizeof text, " on a tier");
  text_append(text, sizeof text, ": %s held", size_at(tier, "bytes").text);
  if (json_is_integer(json_at(tier, "step_bytes")))
    text_append(text, sizeof text, ", %s moved a step", size_at(tier, "step_bytes").text);
  if (json_is_true(json_at(tier, "modelled")))
    text_append(text, sizeof text, "; modelled as %s a transfer and %s%s",
                seconds_at(tier, "latency_s").text,
                json_is_number(json_at(tier, "rank_gbps"))
                    ? show_bandwidth_limit(json_figure_at(tier, "rank_gbps")).text
                    : "no limit on bandwidth",
                json_is_true(json_at(tier, "pooled")) ? ", its share of the pool" : "");
  if (json_is_number(json_at(tier, "measured.with_latency_gbps")))
    text_append(
        text, sizeof text, "; took %s of each rank's time, at %.3g GB/s",
        show_seconds(json_figure_at(tier, "measured.busy_s") / json_figure_at(tier, "ranks")).text,
        json_figure_at(tier, "measured.with_latency_gbps"));
  if (json_is_number(json_at(tier, "measured.rank_gbps")))
    text_append(text, sizeof text, ", or %.3g without the latency",
                json_figure_at(tier, "measured.rank_gbps"));
  row(out, "tier", "%s", text);
}

static void show_tiers(FILE *out, const json_t *root) {
  for (size_t i = 0; i < json_array_size(json_at(root, "tiers")); i++)
    show_tier(out, json_array_get(json_at(root, "tiers"), i));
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
    row(out, "gpu", "%s: %s kernels at %.0f GB/s while they ran%s%s",
        json_text_at(result, "machine.gpu"), show_count(json_count_at(result, "gpu.launches")).text,
        json_figure_at(result, "gpu.kernel_gbps"),
        json_text_at(result, "gpu.transport")[0] ? "; messages by " : "",
        json_text_at(result, "gpu.transport"));
  if (isfinite(misses_a_step(result, "cache_misses") + misses_a_step(result, "tlb_misses")))
    row(out, "misses", "%s in the cache and %s in the TLB, each step",
        show_count((uint64_t)misses_a_step(result, "cache_misses")).text,
        show_count((uint64_t)misses_a_step(result, "tlb_misses")).text);
  if (json_is_object(rows))
    row(out, "dram rows", "modelled: %.1f%% hit, %.1f%% empty, %.1f%% conflict",
        100 * json_figure_at(rows, "hit"), 100 * json_figure_at(rows, "empty"),
        100 * json_figure_at(rows, "conflict"));
}

static void show_sources(FILE *out, const json_t *root) {
  size_t i = 0;
  json_t *source = NULL;
  json_array_foreach(json_at(root, "faults.sources"), i, source) {
    if (json_at(source, "devices"))
      row(out, "table",
          "%s; %.4g FIT on each of %" PRIu64 " modelled chips, accelerated %.3g times",
          json_text_at(source, "source"), json_figure_at(source, "fit_per_device"),
          json_count_at(source, "devices"), json_figure_at(source, "acceleration"));
    else
      row(out, "imported", "%" PRIu64 " faults from %" PRIu64 " lines; %" PRIu64 " skipped",
          json_count_at(source, "faults"), json_count_at(source, "lines"),
          json_count_at(source, "skipped_lines"));
  }
}

static void show_warnings(FILE *out, const json_t *root) {
  size_t i = 0;
  json_t *warning = NULL;
  json_array_foreach(json_at(root, "warnings"), i, warning) {
    row(out, "warning", "%s", json_is_string(warning) ? json_string_value(warning) : "");
  }
}

static void show_verdict(FILE *out, const json_t *result) {
  static const char *const meanings[] = {
      [CODE_OK] = "state intact",
      [CODE_CORRUPT] = "wrong data was used without being detected",
      [CODE_SUSPECT] = "but not all hosts are sound: suspect the hardware",
      [CODE_STOPPED] = "on a signal; --resume continues"};
  enum exit_code code = result_exit_code(result);
  const char *meaning = code <= CODE_STOPPED ? meanings[code] : NULL;
  if (result_is_running(result))
    meaning = "or killed before it could say so";
  char planned[32] = "";
  uint64_t steps = json_count_at(result, "scenario.steps");
  uint64_t done = json_count_at(result, "steps_completed");
  if (steps)
    text_format(planned, sizeof planned, " of %" PRIu64, steps);
  fprintf(out, "%.20s: %" PRIu64 "%s step%s in %s%s%s (exit %d)\n", json_text_at(result, "status"),
          done, planned, plural(steps ? steps : done), seconds_at(result, "wall_s").text,
          meaning ? ", " : "", meaning ? meaning : "", code);
}

static void show_bandwidth(FILE *out, const json_t *result) {
  double sustained = json_figure_at(result, "bandwidth.sustained_gbps");
  double ceiling = json_figure_at(result, "bandwidth.ceiling_gbps");
  const char *bound = json_text_at(result, "bandwidth.bound_by");
  row(out, "bandwidth", "%.2f GB/s sustained, %.0f%% of the %.1f GB/s ceiling measured here",
      sustained, 100 * sustained / ceiling, ceiling);
  if (strcmp(bound, "compute") == 0)
    row(out, "", "bound by compute, not memory: to load the memory system, use compute=stream");
  else if (bound[0])
    row(out, "", "bound by %s", strcmp(bound, "idle") == 0 ? "waiting for other ranks" : bound);
  if (json_figure_at(result, "wall_s") >= 60 && isfinite(json_figure_at(result, "bandwidth.drift")))
    row(out, "", "drifted by %+.1f%% from the first quarter of the run to the last",
        100 * json_figure_at(result, "bandwidth.drift"));
}

static void show_time(FILE *out, const json_t *result) {
  char shares[LINE_BYTES] = "";
  double total = 0;
  for (int i = 0; i < ACTIVITY_COUNT; i++)
    total += json_figure_at(json_at(result, "time"), activity_names[i]);
  for (int i = 0; i < ACTIVITY_COUNT; i++)
    text_append(shares, sizeof shares, "%s%s %.0f%%", i ? ", " : "", activity_names[i],
                100 * json_figure_at(json_at(result, "time"), activity_names[i]) / total);
  if (total > 0)
    row(out, "time", "%s", shares);
  row(out, "step", "p50 %s, p99 %s, max %s; stalled on tokens for %s in all",
      seconds_at(result, "step_seconds.p50").text, seconds_at(result, "step_seconds.p99").text,
      seconds_at(result, "step_seconds.max").text, seconds_at(result, "data.stall_s").text);
}

static void show_sharing(FILE *out, const json_t *result) {
  const json_t *cache = json_at(result, "cache");
  const char *mode = json_text_at(result, "scenario.sync.mode");
  if (json_count_at(result, "pipeline.stages") > 1 &&
      json_is_number(json_at(result, "pipeline.measured_idle_fraction")))
    row(out, "pipeline",
        "idle for %.1f%% of the passes; %.1f%% in theory, with equal stages and free messages",
        100 * json_figure_at(result, "pipeline.measured_idle_fraction"),
        100 * json_figure_at(result, "pipeline.idle_fraction"));
  if (json_count_at(result, "bytes.cache"))
    row(out, "cache",
        "%s, %s: %.1f%% of reads hit; %s messages in %s transactions; %s of memory traffic; "
        "workers stalled "
        "for %s in all",
        json_text_at(result, "scenario.cache.protocol"),
        json_text_at(result, "scenario.cache.consistency"), 100 * json_figure_at(cache, "hit_rate"),
        show_count(json_count_at(cache, "protocol_messages")).text,
        show_count(json_count_at(cache, "bus_transactions")).text,
        size_at(result, "bytes.cache").text, seconds_at(cache, "stall_s").text);
  if (json_count_at(result, "sync.pushes_sent"))
    row(out, "sync", "%s: reads were up to %" PRIu64 " step%s stale; the digest depends on timing",
        mode, json_count_at(result, "sync.max_staleness"),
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
    row(out, "slowest", "rank %" PRIu64 " (%s) on %s: busy for %s a step, %.2fx the mean",
        json_count_at(slowest, "rank"), place, json_text_at(slowest, "host"),
        show_seconds(busy_per_step_s(slowest)).text,
        busy_per_step_s(slowest) / total * (double)json_array_size(ranks));
  if (worst)
    row(out, "straggler", "rank %" PRIu64 " on %s was %s behind over %" PRIu64 " step%s%s",
        json_count_at(worst, "rank"), json_text_at(worst, "host"), seconds_at(worst, "lost_s").text,
        json_count_at(worst, "steps"), plural(json_count_at(worst, "steps")),
        json_array_size(stragglers) > 1 ? "; result.json lists others" : "");
}

static void show_checkpoints(FILE *out, const json_t *result) {
  const json_t *record = json_at(result, "checkpoint");
  if (json_is_integer(json_at(record, "newest_step")) && json_count_at(record, "count"))
    row(out, "checkpoints",
        "%" PRIu64 " of %s, the newest at step %" PRIu64 "; p50 stall %s, write %s",
        json_count_at(record, "count"), size_at(record, "bytes").text,
        json_count_at(record, "newest_step"), seconds_at(record, "stall.p50_s").text,
        seconds_at(record, "write.p50_s").text);
  if (strcmp(json_text_at(result, "scenario.checkpoint.every"), "auto") == 0 &&
      isfinite(json_figure_at(record, "daly.interval_s")))
    row(out, "", "now every %s, by Daly's formula for %s between failures",
        seconds_at(record, "daly.interval_s").text, seconds_at(record, "daly.mtbf_s").text);
  if (json_count_at(record, "page_cache_loads"))
    row(out, "", "the page cache, not the disk, may have served %" PRIu64 " of %" PRIu64 " load%s",
        json_count_at(record, "page_cache_loads"), json_count_at(record, "loads"),
        plural(json_count_at(record, "loads")));
}

static void show_losses(FILE *out, const json_t *mttf) {
  if (json_count_at(mttf, "losses"))
    row(out, "mttf",
        "%s (95%%: %s to %s), or %.4g steps (%.4g to %.4g), from %" PRIu64 " lost trial%s",
        seconds_at(mttf, "seconds.mean").text, seconds_at(mttf, "seconds.low").text,
        seconds_at(mttf, "seconds.high").text, json_figure_at(mttf, "steps.mean"),
        json_figure_at(mttf, "steps.low"), json_figure_at(mttf, "steps.high"),
        json_count_at(mttf, "losses"), plural(json_count_at(mttf, "losses")));
  else if (isfinite(json_figure_at(mttf, "seconds.low")))
    row(out, "mttf", "no trial was lost: over %s, or %.4g steps, by the 95%% interval",
        seconds_at(mttf, "seconds.low").text, json_figure_at(mttf, "steps.low"));
}

static void show_faults(FILE *out, const json_t *result) {
  char list[LINE_BYTES] = "";
  for (int i = 0; i < OUTCOME_COUNT; i++) {
    uint64_t count = json_count_at(json_at(result, "faults.outcomes"), outcome_names[i]);
    if (count)
      text_append(list, sizeof list, "%s%" PRIu64 " %s", list[0] ? ", " : ": ", count,
                  outcome_names[i]);
  }
  if (json_count_at(result, "faults.open"))
    text_append(list, sizeof list, "%s%" PRIu64 " open", list[0] ? ", " : ": ",
                json_count_at(result, "faults.open"));
  row(out, "faults", "%" PRIu64 " planned%s; %" PRIu64 " unexpected",
      json_count_at(result, "faults.planned"), list, json_count_at(result, "faults.unexpected"));
  if (json_count_at(result, "faults.retired_bytes") || json_count_at(result, "faults.collisions"))
    row(out, "", "%s of pages retired; %" PRIu64 " faults struck a word that was already wrong",
        size_at(result, "faults.retired_bytes").text, json_count_at(result, "faults.collisions"));
  if (json_count_at(result, "scrub.bytes"))
    row(out, "scrub", "%.1f passes, reading %.2f GB/s and taking %.1f%% of the time",
        json_figure_at(result, "scrub.passes"), json_figure_at(result, "scrub.gbps"),
        100 * json_figure_at(result, "scrub.time_share"));
}

static void show_hosts(FILE *out, const json_t *result) {
  size_t i = 0;
  size_t blind = 0;
  size_t sound = 0;
  json_t *host = NULL;
  json_array_foreach(json_at(result, "hosts"), i, host) {
    blind += json_is_null(json_at(host, "edac_ce"));
    sound += !json_text_at(host, "reason")[0];
    if (json_text_at(host, "reason")[0])
      row(out, json_text_at(host, "verdict"), "%s: %s", json_text_at(host, "name"),
          json_text_at(host, "reason"));
  }
  if (strcmp(json_text_at(result, "scenario.layout"), "per-host") == 0)
    row(out, "hosts", "%zu of %zu ok%s", sound, i,
        i < 3 ? "; it takes three to tell which of them computes wrongly" : "");
  if (blind)
    row(out, "hardware", "errors were not observable: no EDAC counters on %zu of %zu host%s", blind,
        i, plural(i));
}

static void show_recovery(FILE *out, const json_t *result) {
  const char *label = "recovery";
  const char *name = NULL;
  json_t *rung = NULL;
  json_object_foreach(json_at(result, "recovery"), name, rung) {
    if (json_count_at(rung, "count") == 0)
      continue;
    row(out, label, "%s x%" PRIu64 ": p50 %s, p99 %s, max %s", name, json_count_at(rung, "count"),
        seconds_at(rung, "p50_s").text, seconds_at(rung, "p99_s").text,
        seconds_at(rung, "max_s").text);
    label = "";
    if (strcmp(name, "correct") == 0)
      continue;
    char phases[LINE_BYTES] = "";
    for (int i = 0; i < PHASE_COUNT; i++)
      text_append(phases, sizeof phases, "%s%s %s", i ? ", " : "", phase_names[i],
                  show_seconds(json_figure_at(json_at(rung, "phases"), phase_names[i])).text);
    row(out, label, "  %s", phases);
  }
}

void summary_of_result(FILE *out, const json_t *result, const char *folder) {
  bool stepped = json_count_at(result, "steps_completed") > 0;
  show_verdict(out, result);
  show_job(out, result);
  if (isfinite(json_figure_at(result, "loss.first")))
    row(out, "loss", "%.4f at the first step, %.4f at the last",
        json_figure_at(result, "loss.first"), json_figure_at(result, "loss.last"));
  if (stepped) {
    show_bandwidth(out, result);
    show_time(out, result);
    show_sharing(out, result);
    show_gauges(out, result);
  }
  if (stepped)
    show_slowest(out, result);
  row(out, "memory", "%s planned and %s at peak, on the largest rank",
      size_at(result, "memory.planned_bytes").text, size_at(result, "memory.peak_rss_bytes").text);
  if (json_is_true(json_at(result, "scenario.memory.share_weights")))
    row(out, "", "%s resident on all ranks together, with weights shared",
        size_at(result, "memory.resident_bytes").text);
  show_tiers(out, result);
  show_sources(out, result);
  show_faults(out, result);
  show_recovery(out, result);
  show_checkpoints(out, result);
  show_losses(out, json_at(result, "mttf"));
  show_hosts(out, result);
  if (stepped && isfinite(json_figure_at(result, "goodput")))
    row(out, "goodput", "%.1f%%", 100 * json_figure_at(result, "goodput"));
  if (json_text_at(result, "digest")[0])
    row(out, "digest", "%s", json_text_at(result, "digest"));
  show_warnings(out, result);
  row(out, "output", "%s", folder);
}

static void show_shares(FILE *out, const char *label, const json_t *shares, double total) {
  const char *name = NULL;
  json_t *share = NULL;
  json_object_foreach((json_t *)shares, name, share) {
    if (json_count_at(share, "count") == 0)
      continue;
    row(out, label, "%-17s %7" PRIu64 " %6.1f%%  (%.1f%% to %.1f%%)", name,
        json_count_at(share, "count"), 100 * json_figure_at(share, "count") / total,
        100 * json_figure_at(share, "low"), 100 * json_figure_at(share, "high"));
    label = "";
  }
}

void summary_of_campaign(FILE *out, const json_t *result, const char *folder) {
  double trials = json_figure_at(result, "trials");
  fprintf(out, "%.20s: %.0f of %" PRIu64 " trials, with 95%% Wilson intervals\n",
          json_text_at(result, "status"), trials, json_count_at(result, "trials_planned"));
  show_job(out, result);
  show_sources(out, result);
  show_shares(out, "outcomes", json_at(result, "outcomes"), trials);
  show_shares(out, "effects", json_at(result, "effects"), trials);
  row(out, "words", "%" PRIu64 " corrected, %" PRIu64 " detected, %" PRIu64 " passed though wrong",
      json_count_at(result, "words.corrected"), json_count_at(result, "words.detected"),
      json_count_at(result, "words.silent"));
  if (json_count_at(result, "unexplained"))
    row(out, "suspect",
        "%" PRIu64 " trials had errors or a digest that their fault does not explain",
        json_count_at(result, "unexplained"));
  show_hosts(out, result);
  show_warnings(out, result);
  row(out, "output", "%s; outcomes.csv has them by kind, region, bit and chip", folder);
}

static void show_regions(FILE *out, const json_t *plan) {
  const char *name = NULL;
  json_t *region = NULL;
  fprintf(out, "\n  %-12s %14s %12s %16s %16s %16s\n", "region", "largest rank", "all ranks",
          "loaded a step", "stored a step", "reuse distance");
  json_object_foreach(json_at(plan, "memory.regions"), name, region) {
    fprintf(out, "  %-12s %14s %12s", name, size_at(region, "bytes").text,
            size_at(region, "total_bytes").text);
    const json_t *traffic = json_at(json_at(plan, "bytes.regions"), name);
    if (traffic)
      fprintf(out, " %16s %16s", size_at(traffic, "loaded").text, size_at(traffic, "stored").text);
    const json_t *reuse = json_at(json_at(plan, "reuse_distance"), name);
    if (json_is_integer(json_at(reuse, "mean_bytes")))
      fprintf(out, " %16s", size_at(reuse, "mean_bytes").text);
    fputc('\n', out);
  }
  fprintf(out, "  %-12s %14s %12s\n\n", "total", size_at(plan, "memory.planned_bytes").text,
          size_at(plan, "memory.total_bytes").text);
}

void summary_of_plan(FILE *out, const json_t *plan) {
  const json_t *in_flight = json_at(plan, "pipeline.in_flight");
  show_job(out, plan);
  show_regions(out, plan);
  row(out, "traffic", "%s useful and %s for protection, each step, all ranks",
      size_at(plan, "bytes.useful").text, size_at(plan, "bytes.protection").text);
  row(out, "messages", "weights %s, gradients %s, pipeline %s, redundancy %s, each step",
      json_is_null(json_at(plan, "bytes.sent.weights")) ? "as the cache asks"
                                                        : size_at(plan, "bytes.sent.weights").text,
      show_size(json_count_at(plan, "bytes.sent.gradients") +
                json_count_at(plan, "bytes.sent.sums"))
          .text,
      size_at(plan, "bytes.sent.pipeline").text, size_at(plan, "bytes.sent.redundancy").text);
  if (json_count_at(plan, "model.layers"))
    row(out, "pipeline",
        "idle %.1f%% of the time if stages are equal; up to %lld forward passes in flight",
        100 * json_figure_at(plan, "pipeline.idle_fraction"),
        json_integer_value(json_array_get(in_flight, 0)));
  show_tiers(out, plan);
  if (json_is_object(json_at(plan, "offload")))
    row(out, "offload",
        "each step, summing gradients moves %s over hosts' links, or %s with a CXL Type 1 device; "
        "updating state in a Type 3 device moves %s, or %s in a Type 2",
        size_at(plan, "offload.reduce.host_bytes").text,
        size_at(plan, "offload.reduce.type1_bytes").text,
        size_at(plan, "offload.update.type3_bytes").text,
        size_at(plan, "offload.update.type2_bytes").text);
  if (json_is_true(json_at(plan, "memory.fits")))
    row(out, "fits", "yes, in the %s available here", size_at(plan, "memory.available_bytes").text);
  else
    row(out, "fits", "no: %s", json_text_at(plan, "memory.advice"));
  show_sources(out, plan);
  show_warnings(out, plan);
}
