/* Turns a machine's error log into a fault trace, as docs/reference/error-logs.md describes.
 * error_reports.c finds the reports in the log, and duplicate_reports.c merges the reports of one
 * error. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/heap.h"
#include "base/numbers.h"
#include "base/random.h"
#include "base/text.h"
#include "fault/inject/error_log/error_reports.h"
#include "fault/inject/fault_trace.h"

/* Hashes an error's host, GPU and address. Stored runs resume with these hashes, so they must never
 * change. An error with no address gets a hash of its own. */
static uint64_t place_of(const struct error_report *report) {
  const struct error_details *details = &report->details;
  uint64_t device = details->gpu ? random_at(report->host, details->gpu) : report->host;
  if (details->address)
    return random_at(device, details->address);
  return random_at(~device, report->line + ((uint64_t)report->copy << 40));
}

static void count_unused(struct fault_trace *trace, const struct error_report *report) {
  if (trace->unused_lines < COUNT_OF(trace->first_unused))
    trace->first_unused[trace->unused_lines] = report->line;
  trace->unused_lines++;
  if (report->reporter == BY_XID_LOST_GPU && !trace->lost_gpu_line)
    trace->lost_gpu_line = report->line;
}

static void convert_reports(struct fault_trace *trace, const struct error_reports *reports) {
  uint64_t used_lines = 0;
  for (size_t i = 0; i < reports->count; i++) {
    const struct error_report *report = &reports->items[i];
    if (report->role == LINE_UNUSED)
      count_unused(trace, report);
    if (report->role != LINE_REPORT)
      continue;
    used_lines += report->line_count;
    if (report->is_duplicate) {
      trace->merged_without_times |= isnan(report->seconds) && !report->details.address;
      continue;
    }
    bool corrected = report->details.severity == SEVERITY_CORRECTED;
    struct fault fault = {.kind = corrected ? FAULT_BIT : FAULT_DOUBLE,
                          .permanent = report->details.permanent,
                          .offset = place_of(report)};
    ARRAY_APPEND(trace->faults, trace->count, fault);
  }
  trace->lines = reports->lines;
  trace->skipped_lines = reports->lines - min_u64(used_lines, reports->lines);
}

static void spread_over_steps(struct fault_trace *trace, uint64_t steps) {
  for (size_t i = 0; i < trace->count; i++) {
    double at = ((double)i + 0.5) / (double)trace->count * (double)steps;
    trace->faults[i].step = (uint64_t)at + 1;
    trace->faults[i].progress = at - floor(at);
  }
}

void fault_trace_describe_unused(const struct fault_trace *trace, char *out, size_t size) {
  uint64_t named = min_u64(trace->unused_lines, COUNT_OF(trace->first_unused));
  bool one = trace->unused_lines == 1;
  text_format(out, size, "%" PRIu64 " %s not used, being cut short, unknown or not about memory: ",
              trace->unused_lines,
              one ? "line looks like an error and was" : "lines look like errors and were");
  for (uint64_t i = 0; i < named; i++)
    text_append(out, size, "%sline %" PRIu64, i ? ", " : "", trace->first_unused[i]);
  if (named < trace->unused_lines)
    text_append(out, size, " and more");
  /* A kill that nobody asked for would end a lone rank with no result, so it is only suggested. */
  if (trace->lost_gpu_line)
    text_append(
        out, size,
        ". Line %" PRIu64
        " is Xid 79, a GPU that fell off the bus; to emulate that, add a fault of `kind: kill`",
        trace->lost_gpu_line);
}

static bool fail_no_faults(const struct fault_trace *trace, const char *name, struct error *error) {
  char unused[512] = "it reads EDAC, APEI, MCE, rasdaemon, mcelog, amdgpu and NVIDIA Xid lines";
  if (trace->unused_lines > 0)
    fault_trace_describe_unused(trace, unused, sizeof unused);
  return fail_input(error, "%s has no memory errors that trainmem can read; %s", name, unused);
}

bool fault_trace_from_log(struct fault_trace *trace, const char *name, uint64_t steps,
                          struct error *error) {
  struct error_reports reports;
  *trace = (struct fault_trace){0};
  bool ok = error_reports_read(&reports, name, error);
  if (ok) {
    error_reports_merge_duplicates(&reports);
    convert_reports(trace, &reports);
  }
  free(reports.items);
  spread_over_steps(trace, steps);
  return ok && (trace->count > 0 || fail_no_faults(trace, name, error));
}
