/* The summary of a plan: the memory and traffic that a job would need. */
#include "base/units.h"
#include "report/text/summary.h"
#include "report/text/table.h"

static void show_batch(FILE *out, const json_t *plan) {
  const json_t *batch = json_at(plan, "scenario.batch");
  uint64_t samples = json_count_at(batch, "micro_size") * json_count_at(batch, "microbatches") *
                     json_count_at(plan, "pipeline.replicas");
  summary_row(
      out, "batch", "%s; %s tokens a step",
      phrase_from_json(
          batch,
          "sequence length {seq_len}, {micro_size} sample{micro_size:s} in a "
          "microbatch, [{microbatches=1}1 microbatch|{microbatches} microbatches] for each replica")
          .text,
      show_count(samples * json_count_at(batch, "seq_len")).text);
}

static void show_fit(FILE *out, const json_t *plan) {
  const json_t *memory = json_at(plan, "memory");
  const json_t *nearest = json_at(memory, "nearest");
  struct phrase kinds = {""};
  const char *name = NULL;
  json_t *bytes = NULL;
  json_object_foreach(json_at(memory, "peak.kinds"), name, bytes) {
    if (json_integer_value(bytes) > 0)
      phrase_append_item(&kinds, "%s %s", name,
                         show_size((uint64_t)json_integer_value(bytes)).text);
  }
  summary_row(
      out, "peak", "%s: %s",
      phrase_from_json(memory, "{peak_tensor_bytes:size} of live tensors on the fullest rank").text,
      kinds.text);
  summary_json_row(out, "fits", memory,
                   "[{capacity_bytes:if}[{fits:if}yes|no]: an allocator would reserve up to "
                   "{peak.reserved_bytes:size}, and a device has {capacity_bytes:size}]");
  for (size_t i = 0; i < json_array_size(nearest); i++)
    summary_json_row(out, i ? "or" : "try", json_array_get(nearest, i),
                     "{keys} ({peak_tensor_bytes:size} of tensors)");
  if (json_count_at(memory, "capacity_bytes") && !json_is_true(json_at(memory, "fits")) &&
      json_array_size(nearest) == 0)
    summary_row(out, "try", "a shorter batch.seq_len or a larger device; no nearby layout fits");
}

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
      phrase_from_json(sent,
                       "between stages {pipeline:size}, redundancy {redundancy:size}[, tensor axis "
                       "{tensor:size}][, context axis {context:size}][, expert axis {expert:size}]")
          .text);
}

void summary_of_plan(FILE *out, const json_t *plan) {
  show_batch(out, plan);
  summary_show_job(out, plan);
  show_fit(out, plan);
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
  summary_json_row(
      out, "fits here", json_at(plan, "memory"),
      "[{fits_here:if}yes, in the {available_bytes:size} available|no: {advice_here}]");
  summary_show_fault_sources(out, plan);
  summary_show_warnings(out, plan);
}
