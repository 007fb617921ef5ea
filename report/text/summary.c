/* How a row is written, and the rows that several summaries have. */
#include "report/text/summary.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "base/text.h"
#include "report/export/result.h"
#include "report/text/summary_parts.h"
#include "report/text/verdict_text.h"

enum { LABEL_COLUMNS = 14, SCREEN_COLUMNS = 100 };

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

void summary_vrow(FILE *out, const char *label, const char *format, va_list args) {
  char text[LINE_BYTES];
  vsnprintf(text, sizeof text, format, args);
  text_make_printable(text);
  fprintf(out, "  %-*s", LABEL_COLUMNS - 2, label);
  summary_fold(out, LABEL_COLUMNS, text);
}

void summary_row(FILE *out, const char *label, const char *format, ...) {
  va_list args;
  va_start(args, format);
  summary_vrow(out, label, format, args);
  va_end(args);
}

static struct shown show_bandwidth_limit(double gbps) {
  struct shown shown;
  text_format(shown.text, sizeof shown.text, "%.4g GB/s from each rank", gbps);
  return shown;
}

void summary_show_dates(FILE *out, const json_t *result) {
  const char *started = json_text_at(result, "started_at");
  const char *updated = json_text_at(result, "updated_at");
  const char *host = json_text_at(result, "updated_on");
  bool unfinished = result_is_running(result) || json_text_at(result, "error")[0];
  if (unfinished && updated[0])
    summary_row(out, "dates", "%s%.20s%slast alive %.20s%s%.70s", started[0] ? "started " : "",
                started, started[0] ? ", " : "", updated, host[0] ? " on " : "", host);
}

void summary_show_job(FILE *out, const json_t *root) {
  uint64_t stages = json_count_at(root, "pipeline.stages");
  uint64_t replicas = json_count_at(root, "pipeline.replicas");
  bool table = strcmp(json_text_at(root, "model.type"), "embedding") == 0;
  if (table)
    summary_row(out, "model", "an embedding table of %" PRIu64 " rows by %" PRIu64,
                json_count_at(root, "model.vocabulary"), json_count_at(root, "model.hidden"));
  else
    summary_row(out, "model", "%s, %" PRIu64 " layers, hidden %" PRIu64 ", %s parameters%s",
                json_text_at(root, "model.type"), json_count_at(root, "model.layers"),
                json_count_at(root, "model.hidden"),
                show_count(json_count_at(root, "model.parameters")).text,
                strcmp(json_text_at(root, "scenario.precision"), "bf16") == 0 ? ", in bf16" : "");
  if (json_text_at(root, "model.fit")[0])
    summary_row(out, "fit", "%s", json_text_at(root, "model.fit"));
  summary_row(
      out, "job",
      "%" PRIu64 " stage%s x %" PRIu64 " replica%s, %s, compute %s, ecc %s, redundancy %s, %s",
      stages, plural(stages), replicas, plural(replicas),
      table ? json_text_at(root, "scenario.cache.protocol")
            : json_text_at(root, "scenario.pipeline.schedule"),
      json_text_at(root, "scenario.compute"), json_text_at(root, "scenario.memory.ecc"),
      json_text_at(root, "scenario.recovery.redundancy"), json_text_at(root, "scenario.isa"));
  const char *placement = json_text_at(root, "scenario.sharding.placement");
  if (strcmp(placement, "dedicated") == 0)
    summary_row(out, "servers",
                "%" PRIu64 ", with %s to %s of master each; the largest is %.2g%% above the mean",
                json_count_at(root, "sharding.owners"), size_at(root, "sharding.least_bytes").text,
                size_at(root, "sharding.most_bytes").text,
                100 * json_figure_at(root, "sharding.imbalance"));
  if (strcmp(placement, "replicated") == 0)
    summary_row(out, "placement",
                "replicated: gradients are all-reduced, and every worker updates all of its stage");
  if (json_is_object(json_at(root, "link")))
    summary_row(out, "link", "modelled: %s latency, %s", seconds_at(root, "link.latency_s").text,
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
  summary_row(out, "tier", "%s", text);
}

void summary_show_tiers(FILE *out, const json_t *root) {
  for (size_t i = 0; i < json_array_size(json_at(root, "tiers")); i++)
    show_tier(out, json_array_get(json_at(root, "tiers"), i));
}

void summary_show_sources(FILE *out, const json_t *root) {
  size_t i = 0;
  json_t *source = NULL;
  json_array_foreach(json_at(root, "faults.sources"), i, source) {
    if (json_at(source, "devices"))
      summary_row(out, "table",
                  "%s; %.4g FIT on each of %" PRIu64 " modelled chips, accelerated %.3g times",
                  json_text_at(source, "source"), json_figure_at(source, "fit_per_device"),
                  json_count_at(source, "devices"), json_figure_at(source, "acceleration"));
    else
      summary_row(out, "imported", "%" PRIu64 " faults from %" PRIu64 " lines; %" PRIu64 " skipped",
                  json_count_at(source, "faults"), json_count_at(source, "lines"),
                  json_count_at(source, "skipped_lines"));
    uint64_t unused = json_count_at(source, "unused_lines");
    if (unused == 1)
      summary_row(out, "", "1 line looked like an error and was not used");
    else if (unused > 1)
      summary_row(out, "", "%" PRIu64 " lines looked like errors and were not used", unused);
  }
}

void summary_show_warnings(FILE *out, const json_t *root) {
  size_t i = 0;
  json_t *warning = NULL;
  json_array_foreach(json_at(root, "warnings"), i, warning) {
    summary_row(out, "warning", "%s", json_is_string(warning) ? json_string_value(warning) : "");
  }
}

static void show_host_count(FILE *out, const json_t *root) {
  size_t count = json_array_size(json_at(root, "hosts"));
  struct complaint unattributed = verdict_on_unattributed(root);
  if (unattributed.text[0])
    summary_row(out, "hosts", "none of %zu is cleared: %s", count, unattributed.text);
  else
    summary_row(out, "hosts", "%zu of %zu ok%s", verdict_count_hosts(root, "ok"), count,
                count < 3 ? "; it takes three to tell which of them computes wrongly" : "");
}

void summary_show_hosts(FILE *out, const json_t *root) {
  const json_t *hosts = json_at(root, "hosts");
  size_t count = json_array_size(hosts);
  size_t blind = 0;
  for (size_t i = 0; i < count; i++) {
    const json_t *host = json_array_get(hosts, i);
    blind += json_is_null(json_at(host, "edac_ce"));
    if (json_text_at(host, "reason")[0])
      summary_row(out, json_text_at(host, "verdict"), "%s: %s", json_text_at(host, "name"),
                  json_text_at(host, "reason"));
  }
  if (verdict_is_per_host(root))
    show_host_count(out, root);
  if (blind)
    summary_row(out, "hardware",
                "errors were not observable: no EDAC counters on %zu of %zu host%s", blind, count,
                plural(count));
}
