/* A plan's summary: the memory and traffic that a job would need. */
#include "report/text/summary_parts.h"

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
  summary_show_job(out, plan);
  show_regions(out, plan);
  summary_row(out, "traffic", "%s useful and %s for protection, each step, all ranks",
              size_at(plan, "bytes.useful").text, size_at(plan, "bytes.protection").text);
  summary_row(
      out, "messages", "weights %s, gradients %s, pipeline %s, redundancy %s, each step",
      json_is_null(json_at(plan, "bytes.sent.weights")) ? "as the cache asks"
                                                        : size_at(plan, "bytes.sent.weights").text,
      show_size(json_count_at(plan, "bytes.sent.gradients") +
                json_count_at(plan, "bytes.sent.sums"))
          .text,
      size_at(plan, "bytes.sent.pipeline").text, size_at(plan, "bytes.sent.redundancy").text);
  if (json_count_at(plan, "model.layers"))
    summary_row(out, "pipeline",
                "idle %.1f%% of the time if stages are equal; up to %lld forward passes in flight",
                100 * json_figure_at(plan, "pipeline.idle_fraction"),
                json_integer_value(json_array_get(in_flight, 0)));
  summary_show_tiers(out, plan);
  if (json_is_object(json_at(plan, "offload")))
    summary_row(
        out, "offload",
        "each step, summing gradients moves %s over hosts' links, or %s with a CXL Type 1 device; "
        "updating state in a Type 3 device moves %s, or %s in a Type 2",
        size_at(plan, "offload.reduce.host_bytes").text,
        size_at(plan, "offload.reduce.type1_bytes").text,
        size_at(plan, "offload.update.type3_bytes").text,
        size_at(plan, "offload.update.type2_bytes").text);
  if (json_is_true(json_at(plan, "memory.fits")))
    summary_row(out, "fits", "yes, in the %s available here",
                size_at(plan, "memory.available_bytes").text);
  else
    summary_row(out, "fits", "no: %s", json_text_at(plan, "memory.advice"));
  summary_show_sources(out, plan);
  summary_show_warnings(out, plan);
}
