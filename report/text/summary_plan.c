/* The summary of a plan: the memory and traffic that a job would need. */
#include "base/units.h"
#include "report/text/summary_parts.h"
#include "report/text/table.h"

/* The name that a row of the plan's memory table has in the summary. */
static const char *explain_region(const char *name) {
  static const char *const explanations[][2] = {
      {"master", "master (fp32 weights)"},   {"moment1", "moment1 (Adam)"},
      {"moment2", "moment2 (Adam)"},         {"data", "data (input tokens)"},
      {"check_bits", "check_bits (ECC)"},    {"snapshot", "snapshot (checkpoint)"},
      {"ledger", "ledger (fault tracking)"}, {NULL}};
  for (size_t i = 0; explanations[i][0]; i++)
    if (strcmp(name, explanations[i][0]) == 0)
      return explanations[i][1];
  return name;
}

static void show_regions(FILE *out, const json_t *plan) {
  struct table table = {NULL};
  const char *name = NULL;
  json_t *region = NULL;
  table_add_row(&table, NULL,
                "region\tlargest rank\tall ranks\tread per step\twritten per step\treuse distance");
  json_object_foreach(json_at(plan, "memory.regions"), name, region) {
    const json_t *traffic = json_at(json_at(plan, "bytes.regions"), name);
    const json_t *reuse = json_at(json_at(plan, "reuse_distance"), name);
    table_add_row(&table, region,
                  phrase_format("%s\t{bytes:size}\t{total_bytes:size}", explain_region(name)).text);
    if (traffic) {
      table_add_cell(&table, phrase_from_json(traffic, "{loaded:size}").text);
      table_add_cell(&table, phrase_from_json(traffic, "{stored:size}").text);
    }
    if (json_is_integer(json_at(reuse, "mean_bytes")))
      table_add_cell(&table, phrase_from_json(reuse, "{mean_bytes:size}").text);
  }
  table_add_row(&table, plan, "total\t{memory.planned_bytes:size}\t{memory.total_bytes:size}");
  fputc('\n', out);
  table_print(&table, out, 1);
  fputc('\n', out);
}

static void show_messages(FILE *out, const json_t *sent) {
  uint64_t gradient_bytes = json_count_at(sent, "gradients") + json_count_at(sent, "sums");
  struct phrase text = phrase_from_json(sent, json_is_null(json_at(sent, "weights"))
                                                  ? "per step: weights depend on cache misses"
                                                  : "per step: weights {weights:size}");
  phrase_append_item(&text, "gradients %s", show_size(gradient_bytes).text);
  phrase_append_json(&text, sent, ", between stages {pipeline:size}, redundancy {redundancy:size}");
  summary_row(out, "messages", text.text);
}

void summary_of_plan(FILE *out, const json_t *plan) {
  summary_show_job(out, plan);
  show_regions(out, plan);
  summary_json_row(
      out, "traffic", json_at(plan, "bytes"),
      "per step, all ranks: {useful:size} for training, {protection:size} for ECC and redundancy");
  show_messages(out, json_at(plan, "bytes.sent"));
  if (json_count_at(plan, "model.layers")) {
    struct phrase text =
        phrase_from_json(plan, "bubble of {pipeline.idle_fraction:.1%} with balanced stages");
    phrase_append(&text, "; most microbatches in flight: %lld",
                  json_integer_value(json_array_get(json_at(plan, "pipeline.in_flight"), 0)));
    summary_row(out, "pipeline", text.text);
  }
  summary_show_tiers(out, plan);
  if (json_is_object(json_at(plan, "offload")))
    summary_json_row(
        out, "CXL offload", json_at(plan, "offload"),
        "per step, gradient reduction moves {reduce.host_bytes:size} over host links, or "
        "{reduce.type1_bytes:size} with a Type 1 device; the optimizer moves "
        "{update.type3_bytes:size} with its state on a Type 3 device, or "
        "{update.type2_bytes:size} on a Type 2");
  summary_json_row(out, "fits here", json_at(plan, "memory"),
                   json_is_true(json_at(plan, "memory.fits"))
                       ? "yes, in the {available_bytes:size} available"
                       : "no: {advice}");
  summary_show_fault_sources(out, plan);
  summary_show_warnings(out, plan);
}
