#include "fault/inject/error_log/log_to_faults.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/numbers.h"
#include "base/random.h"
#include "base/text.h"
#include "fault/inject/error_log/duplicate_reports.h"

/* Hashes an error's host, GPU and address. Stored runs resume with these hashes, so they must never
 * change. An error with no address gets a hash of its own. */
static uint64_t place_of(const struct error_report *report) {
  const struct error_details *details = &report->details;
  uint64_t device = details->gpu ? random_at(report->host, details->gpu) : report->host;
  if (details->address)
    return random_at(device, details->address);
  return random_at(~device, report->line + ((uint64_t)report->copy << 40));
}

static struct fault fault_of(const struct error_report *report) {
  bool corrected = report->details.severity == SEVERITY_CORRECTED;
  return (struct fault){.kind = corrected ? FAULT_BIT : FAULT_DOUBLE,
                        .permanent = report->details.permanent,
                        .offset = place_of(report)};
}

static void count_unused(struct script *script, const struct error_report *report) {
  if (script->unused_lines < COUNT_OF(script->first_unused))
    script->first_unused[script->unused_lines] = report->line;
  script->unused_lines++;
  if (report->reporter == BY_XID_LOST_GPU && !script->lost_gpu_line)
    script->lost_gpu_line = report->line;
}

static bool convert_reports(struct script *script, const struct error_reports *reports,
                            struct error *error) {
  uint64_t used_lines = 0;
  for (size_t i = 0; i < reports->count; i++) {
    const struct error_report *report = &reports->items[i];
    if (report->role == LINE_UNUSED)
      count_unused(script, report);
    if (report->role != LINE_REPORT)
      continue;
    used_lines += report->line_count;
    if (report->is_duplicate) {
      script->merged_without_times |= isnan(report->seconds) && !report->details.address;
      continue;
    }
    if (!ARRAY_APPEND(script->faults, script->count, fault_of(report)))
      return fail_memory(error);
  }
  script->lines = reports->lines;
  script->skipped_lines = reports->lines - min_u64(used_lines, reports->lines);
  return true;
}

static void spread_over_steps(struct script *script, uint64_t steps) {
  for (size_t i = 0; i < script->count; i++) {
    double at = ((double)i + 0.5) / (double)script->count * (double)steps;
    script->faults[i].step = (uint64_t)at + 1;
    script->faults[i].progress = at - floor(at);
  }
}

void script_describe_unused(const struct script *script, char *out, size_t size) {
  uint64_t named = min_u64(script->unused_lines, COUNT_OF(script->first_unused));
  bool one = script->unused_lines == 1;
  text_format(out, size, "%" PRIu64 " %s not used, being cut short, unknown or not about memory: ",
              script->unused_lines,
              one ? "line looks like an error and was" : "lines look like errors and were");
  for (uint64_t i = 0; i < named; i++)
    text_append(out, size, "%sline %" PRIu64, i ? ", " : "", script->first_unused[i]);
  if (named < script->unused_lines)
    text_append(out, size, " and more");
  /* A kill that nobody asked for would end a lone rank with no result, so it is only suggested. */
  if (script->lost_gpu_line)
    text_append(
        out, size,
        ". Line %" PRIu64
        " is Xid 79, a GPU that fell off the bus; to emulate that, add a fault of `kind: kill`",
        script->lost_gpu_line);
}

static bool fail_no_faults(const struct script *script, const char *name, struct error *error) {
  char unused[512] = "it reads EDAC, APEI, MCE, rasdaemon, mcelog, amdgpu and NVIDIA Xid lines";
  if (script->unused_lines > 0)
    script_describe_unused(script, unused, sizeof unused);
  return fail_input(error, "%s has no memory errors that trainmem can read; %s", name, unused);
}

bool script_from_log(struct script *script, const char *name, uint64_t steps, struct error *error) {
  struct error_reports reports;
  *script = (struct script){0};
  bool ok = error_reports_read(&reports, name, error);
  if (ok) {
    duplicate_reports_merge(&reports);
    ok = convert_reports(script, &reports, error);
  }
  free(reports.items);
  if (!ok)
    return false;
  spread_over_steps(script, steps);
  return script->count > 0 || fail_no_faults(script, name, error);
}
