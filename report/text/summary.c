/* The layout of a summary's rows, and the rows that several summaries have. Each kind of summary is
 * in a summary_KIND.c of its own. */
#include "report/text/summary.h"

#include "base/units.h"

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

void summary_row(FILE *out, const char *label, const char *format, ...) {
  struct phrase printable;
  TEXT_FORMAT_VARARGS(printable.text, format);
  if (!printable.text[0])
    return;
  text_make_printable(printable.text);
  fprintf(out, "  %-*s", LABEL_COLUMNS - 2, label);
  summary_fold(out, LABEL_COLUMNS, printable.text);
}

void summary_json_row(FILE *out, const char *label, const json_t *object, const char *template) {
  summary_row(out, label, "%s", phrase_from_json(object, template).text);
}

void summary_show_job(FILE *out, const json_t *result) {
  summary_row(out, "model", "%s", wording_model(result).text);
  summary_json_row(out, "resized", result, "[{model.fit}]");
  summary_row(out, "job", "%s", wording_job(result).text);
  summary_row(out, "framework", "%s", wording_framework(result).text);
  summary_row(out, "share", "%s", wording_share(result).text);
  if (strcmp(json_text_at(result, "scenario.sharding.placement"), "dedicated") == 0)
    summary_json_row(
        out, "servers", json_at(result, "sharding"),
        "{owners} parameter server{owners:s}, each with {least_bytes:size} to {most_bytes:size} of "
        "master weights; the largest is {imbalance:.2%} above the mean");
  summary_json_row(out, "placement", result,
                   "[{scenario.sharding.placement=replicated}replicated: gradients are "
                   "all-reduced, and every worker updates its whole stage]");
  summary_json_row(
      out, "network", json_at(result, "link"),
      "[modelled: {latency_s:time} latency, [{gbps:.4g} GB/s per rank|unlimited bandwidth]]");
  if (result_is_running(result) || json_text_at(result, "error")[0])
    summary_json_row(out, "dates", result,
                     "[[started {started_at}, ]last alive {updated_at}[ on {updated_on}]]");
  else if (result_is_per_host(result))
    summary_json_row(out, "dates", result, "[{started_at} to {updated_at}]");
}

static void show_tier(FILE *out, const json_t *tier) {
  const json_t *regions = json_at(tier, "regions");
  double busy_s = json_figure_at(tier, "measured.busy_s") / json_figure_at(tier, "ranks");
  struct phrase text = {""};
  for (size_t i = 0; i < json_array_size(regions); i++)
    if (json_is_string(json_array_get(regions, i)))
      phrase_append_item(&text, "%s", json_string_value(json_array_get(regions, i)));
  phrase_append_json(&text, tier, " on [{name=modelled}a tier[ based on {preset}]|{name}]");
  phrase_append_json(&text, tier,
                     ": {bytes:size} stored[, {step_bytes:size} moved per step][{modelled:if}; "
                     "modelled as {latency_s:time} per transfer and [{rank_gbps:.4g} GB/s per "
                     "rank|unlimited bandwidth][{pooled:if} (its share of the pool)]]");
  if (json_is_number(json_at(tier, "measured.with_latency_gbps")))
    phrase_append(&text, "; took %s of each rank's time", show_seconds(busy_s).text);
  phrase_append_json(
      &text, json_at(tier, "measured"),
      "[, at {with_latency_gbps:.3g} GB/s][, or {rank_gbps:.3g} GB/s without the latency]");
  summary_row(out, "memory tier", "%s", text.text);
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
    summary_json_row(out, "", source,
                     "[{unused_lines=1}1 line looked like an error and was not used|"
                     "[{unused_lines} lines looked like errors and were not used]]");
  }
}

void summary_show_warnings(FILE *out, const json_t *result) {
  const json_t *warnings = json_at(result, "warnings");
  for (size_t i = 0; i < json_array_size(warnings); i++)
    if (json_is_string(json_array_get(warnings, i)))
      summary_row(out, "warning", "%s", json_string_value(json_array_get(warnings, i)));
}
