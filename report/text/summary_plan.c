/* The summary of a plan: the memory and traffic that a job would need. */
#include "base/units.h"
#include "report/text/summary.h"
#include "report/text/table.h"

static void show_regions(FILE *out, const json_t *plan) {
  struct table table = {NULL};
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

static struct phrase describe_messages(const json_t *plan) {
  const json_t *sent = json_at(plan, "bytes.sent");
  bool cached = json_is_null(json_at(sent, "weights"));
  uint64_t gradient_bytes = json_count_at(sent, "gradients") + json_count_at(sent, "sums");
  return phrase_format(
      "per step: weights %s, gradients %s, %s",
      phrase_from_json(sent, cached ? "as the cache misses" : "{weights:size}").text,
      show_size(gradient_bytes).text,
      phrase_from_json(sent, "between stages {pipeline:size}, redundancy {redundancy:size}").text);
}

static void show_pipeline(FILE *out, const json_t *plan) {
  if (json_count_at(plan, "model.layers"))
    summary_row(out, "pipeline",
                "bubble of %.1f%% with balanced stages; most microbatches in flight: %lld",
                100 * json_figure_at(plan, "pipeline.idle_fraction"),
                json_integer_value(json_array_get(json_at(plan, "pipeline.in_flight"), 0)));
}

void summary_of_plan(FILE *out, const json_t *plan) {
  static const struct summary_item items[] = {
      {.show = summary_show_job},
      {.show = show_regions},
      {"traffic", .template = "per step, all ranks: {bytes.useful:size} for training, "
                              "{bytes.protection:size} for ECC and redundancy"},
      {"messages", .describe = describe_messages},
      {.show = show_pipeline},
      {.show = summary_show_tiers},
      {"CXL offload",
       .template =
           "[{offload.update.type3_bytes:if}per step, gradient reduction moves "
           "{offload.reduce.host_bytes:size} over host links, or {offload.reduce.type1_bytes:size} "
           "with a Type 1 device; the optimizer moves {offload.update.type3_bytes:size} with its "
           "state on a Type 3 device, or {offload.update.type2_bytes:size} on a Type 2]"},
      {"fits here", .template = "[{memory.fits:if}yes, in the {memory.available_bytes:size} "
                                "available|no: {memory.advice}]"},
      {.show = summary_show_fault_sources},
      {.show = summary_show_warnings},
      {0}};
  summary_show_items(out, plan, items);
}
