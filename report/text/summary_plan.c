/* The summary of a plan: the memory and traffic that a job would need. */
#include "base/units.h"
#include "report/text/summary.h"
#include "report/text/table.h"

static void show_regions(FILE *out, const json_t *plan) {
  struct table table = {0};
  const char *name = NULL;
  json_t *region = NULL;
  table_add_row(&table, NULL,
                "region\tlargest rank\tall ranks\tread per step\twritten per step\treuse distance");
  json_object_foreach(json_at(plan, "memory.regions"), name, region) {
    const json_t *traffic = json_at(json_at(plan, "bytes.regions"), name);
    const json_t *reuse = json_at(json_at(plan, "reuse_distance"), name);
    struct phrase row = phrase_from_json(region, "{bytes:size}\t{total_bytes:size}");
    phrase_append_json(&row, traffic, traffic ? "\t{loaded:size}\t{stored:size}" : "");
    phrase_append_json(&row, reuse, "[\t{mean_bytes:size}]");
    table_add_row(&table, NULL,
                  phrase_format("%s\t%s", wording_explain(WORDING_REGION, name), row.text).text);
  }
  table_add_row(&table, plan, "total\t{memory.planned_bytes:size}\t{memory.total_bytes:size}");
  fputc('\n', out);
  table_print(&table, out, 1);
  fputc('\n', out);
}

static void show_messages(FILE *out, const json_t *sent) {
  bool cached = json_is_null(json_at(sent, "weights"));
  uint64_t gradient_bytes = json_count_at(sent, "gradients") + json_count_at(sent, "sums");
  summary_row(
      out, "messages", "per step: weights %s, gradients %s, %s",
      phrase_from_json(sent, cached ? "as the cache misses" : "{weights:size}").text,
      show_size(gradient_bytes).text,
      phrase_from_json(sent, "between stages {pipeline:size}, redundancy {redundancy:size}").text);
}

void summary_of_plan(FILE *out, const json_t *plan) {
  summary_show_job(out, plan);
  show_regions(out, plan);
  summary_json_row(
      out, "traffic", json_at(plan, "bytes"),
      "per step, all ranks: {useful:size} for training, {protection:size} for ECC and redundancy");
  show_messages(out, json_at(plan, "bytes.sent"));
  if (json_count_at(plan, "model.layers"))
    summary_row(out, "pipeline",
                "bubble of %.1f%% with balanced stages; most microbatches in flight: %lld",
                100 * json_figure_at(plan, "pipeline.idle_fraction"),
                json_integer_value(json_array_get(json_at(plan, "pipeline.in_flight"), 0)));
  summary_show_tiers(out, plan);
  summary_json_row(out, "CXL offload", json_at(plan, "offload"),
                   "[{update.type3_bytes:if}per step, gradient reduction moves "
                   "{reduce.host_bytes:size} over host links, or {reduce.type1_bytes:size} with a "
                   "Type 1 device; the optimizer moves {update.type3_bytes:size} with its state on "
                   "a Type 3 device, or {update.type2_bytes:size} on a Type 2]");
  summary_json_row(out, "fits here", json_at(plan, "memory"),
                   "[{fits:if}yes, in the {available_bytes:size} available|no: {advice}]");
  summary_show_fault_sources(out, plan);
  summary_show_warnings(out, plan);
}
