#include "report/text/summary_parts.h"

#include "base/units.h"

/* Describes the modelled bandwidth limit at `path`, which may be null. */
static struct phrase bandwidth_limit(const json_t *object, const char *path) {
  if (!json_is_number(json_at(object, path)))
    return phrase_format("unlimited bandwidth");
  return phrase_format("%.4g GB/s per rank", json_figure_at(object, path));
}

void summary_show_job(FILE *out, const json_t *result) {
  const char *placement = json_text_at(result, "scenario.sharding.placement");
  const json_t *link = json_at(result, "link");
  summary_row(out, "model", wording_model(result).text);
  summary_row(out, "resized", json_text_at(result, "model.fit"));
  summary_row(out, "parallelism", wording_parallelism(result).text);
  summary_row(out, "settings", wording_settings(result).text);
  if (strcmp(placement, "dedicated") == 0)
    summary_json_row(
        out, "servers", json_at(result, "sharding"),
        "{owners} parameter server{owners:s}, each with {least_bytes:size} to "
        "{most_bytes:size} of master weights; the largest is {imbalance:.2%} above the mean");
  if (strcmp(placement, "replicated") == 0)
    summary_row(out, "placement",
                "replicated: gradients are all-reduced, and every worker updates its whole stage");
  if (json_is_object(link)) {
    struct phrase text = phrase_from_json(link, "modelled: {latency_s:time} latency, ");
    phrase_append(&text, "%s", bandwidth_limit(link, "gbps").text);
    summary_row(out, "network", text.text);
  }
}

void summary_show_dates(FILE *out, const json_t *result) {
  bool unfinished = result_is_running(result) || json_text_at(result, "error")[0];
  if (!unfinished || !json_text_at(result, "updated_at")[0])
    return;
  struct phrase text = {""};
  if (json_text_at(result, "started_at")[0])
    phrase_append_json(&text, result, "started {started_at}, ");
  phrase_append_json(&text, result, "last alive {updated_at}");
  if (json_text_at(result, "updated_on")[0])
    phrase_append_json(&text, result, " on {updated_on}");
  summary_row(out, "dates", text.text);
}

static void show_tier(FILE *out, const json_t *tier) {
  const json_t *regions = json_at(tier, "regions");
  struct phrase text = {""};
  for (size_t i = 0; i < json_array_size(regions); i++)
    if (json_is_string(json_array_get(regions, i)))
      phrase_append_item(&text, "%s", json_string_value(json_array_get(regions, i)));
  if (strcmp(json_text_at(tier, "name"), "modelled") != 0)
    phrase_append(&text, " on %.300s", json_text_at(tier, "name"));
  else
    phrase_append_json(&text, tier,
                       json_text_at(tier, "preset")[0] ? " on a tier based on {preset}"
                                                       : " on a tier");
  phrase_append_json(&text, tier, ": {bytes:size} stored");
  if (json_is_integer(json_at(tier, "step_bytes")))
    phrase_append_json(&text, tier, ", {step_bytes:size} moved per step");
  if (json_is_true(json_at(tier, "modelled"))) {
    phrase_append_json(&text, tier, "; modelled as {latency_s:time} per transfer and ");
    phrase_append(&text, "%s%s", bandwidth_limit(tier, "rank_gbps").text,
                  json_is_true(json_at(tier, "pooled")) ? " (its share of the pool)" : "");
  }
  if (json_is_number(json_at(tier, "measured.with_latency_gbps"))) {
    double rank_s = json_figure_at(tier, "measured.busy_s") / json_figure_at(tier, "ranks");
    phrase_append(&text, "; took %s of each rank's time", show_seconds(rank_s).text);
    phrase_append_json(&text, tier, ", at {measured.with_latency_gbps:.3g} GB/s");
  }
  if (json_is_number(json_at(tier, "measured.rank_gbps")))
    phrase_append_json(&text, tier, ", or {measured.rank_gbps:.3g} GB/s without the latency");
  summary_row(out, "memory tier", text.text);
}

void summary_show_tiers(FILE *out, const json_t *result) {
  for (size_t i = 0; i < json_array_size(json_at(result, "tiers")); i++)
    show_tier(out, json_array_get(json_at(result, "tiers"), i));
}

void summary_show_fault_sources(FILE *out, const json_t *result) {
  for (size_t i = 0; i < json_array_size(json_at(result, "faults.sources")); i++) {
    const json_t *source = json_array_get(json_at(result, "faults.sources"), i);
    if (json_at(source, "devices"))
      summary_json_row(out, "fault rates", source,
                       "{source}; {fit_per_device:.4g} FIT on each of {devices} modelled DRAM "
                       "chips, acceleration factor {acceleration:.3g}");
    else
      summary_json_row(out, "imported", source,
                       "{faults} faults from {lines} log lines; {skipped_lines} lines skipped");
    uint64_t unused = json_count_at(source, "unused_lines");
    if (unused == 1)
      summary_row(out, "", "1 line looked like an error and was not used");
    else if (unused > 1)
      summary_json_row(out, "", source,
                       "{unused_lines} lines looked like errors and were not used");
  }
}

void summary_show_warnings(FILE *out, const json_t *result) {
  const json_t *warnings = json_at(result, "warnings");
  for (size_t i = 0; i < json_array_size(warnings); i++)
    if (json_is_string(json_array_get(warnings, i)))
      summary_row(out, "warning", json_string_value(json_array_get(warnings, i)));
}

static struct phrase count_healthy_hosts(const json_t *result) {
  struct result_hosts hosts = result_count_hosts(result);
  if (hosts.unattributed_losses > 0)
    return phrase_format("none of the %zu can be called healthy: %s", hosts.count,
                         wording_unattributed_losses(result).text);
  return phrase_format("%zu of %zu ok%s", hosts.by_verdict[RESULT_HOST_OK], hosts.count,
                       hosts.count < 3 ? "; it takes three hosts to tell which one computes wrongly"
                                       : "");
}

void summary_show_hosts(FILE *out, const json_t *result) {
  for (size_t i = 0; i < json_array_size(json_at(result, "hosts")); i++) {
    const json_t *host = json_array_get(json_at(result, "hosts"), i);
    if (json_text_at(host, "reason")[0])
      summary_json_row(out, json_text_at(host, "verdict"), host, "{name}: {reason}");
  }
  if (result_is_per_host(result))
    summary_row(out, "hosts", count_healthy_hosts(result).text);
  summary_row(out, "hardware", wording_missing_edac(result).text);
}
