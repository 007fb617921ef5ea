/* Merges the reports that describe the same error. A host's error may be reported by firmware, the
 * machine-check handler, EDAC and a daemon, and a GPU's error comes as a burst of Xid lines. */
#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "fault/inject/error_log/error_reports.h"

enum {
  LOOK_BACK = 512, /* reports to search; this bounds the time that an error storm takes */
  PAGE_SHIFT = 12,
  CACHE_LINE_SHIFT = 6,
};

static int by_line(const void *left, const void *right) {
  const struct error_report *a = left;
  const struct error_report *b = right;
  return a->line != b->line ? COMPARE(a->line, b->line) : COMPARE(a->copy, b->copy);
}

static int by_host_and_time(const void *left, const void *right) {
  const struct error_report *a = left;
  const struct error_report *b = right;
  double a_seconds = isnan(a->seconds) ? -INFINITY : a->seconds;
  double b_seconds = isnan(b->seconds) ? -INFINITY : b->seconds;
  if (a->host != b->host)
    return COMPARE(a->host, b->host);
  if (a->boot != b->boot)
    return COMPARE(a->boot, b->boot);
  return a_seconds != b_seconds ? COMPARE(a_seconds, b_seconds) : by_line(a, b);
}

static bool is_in_xid_burst(const struct error_report *report) {
  return report->reporter >= BY_XID_ERROR;
}

static bool was_reported_by(const struct error_report *error, enum reporter reporter) {
  return error->reporters >> reporter & 1;
}

/* Page retirement gives the number of the page where the other Xids give an address. */
static bool is_same_gpu_page(uint64_t a, uint64_t b) {
  return a >> PAGE_SHIFT == b >> PAGE_SHIFT || a >> PAGE_SHIFT == b || a == b >> PAGE_SHIFT;
}

static bool continues_burst(const struct error_report *error, const struct error_report *report,
                            bool is_latest_of_gpu) {
  uint64_t address = report->details.address;
  bool both_located = address && error->details.address;
  if (both_located ? !is_same_gpu_page(address, error->details.address) : !is_latest_of_gpu)
    return false;
  /* Containment is reported once for each process. In a log without times, an identical line must
   * therefore belong to a later error. */
  if (report->reporter == BY_XID_CONTAINMENT)
    return !isnan(report->seconds) || !was_reported_by(error, BY_XID_CONTAINMENT) ||
           report->text_hash != error->text_hash;
  return report->reporter == BY_XID_CHANNEL || !was_reported_by(error, report->reporter);
}

/* Some reporters round an address down to its cache line, and some to its page. */
static bool may_be_same_place(const struct error_details *a, const struct error_details *b) {
  if (!a->address || !b->address || a->address_is_local != b->address_is_local)
    return true;
  bool either_is_page = a->address % (1 << PAGE_SHIFT) == 0 || b->address % (1 << PAGE_SHIFT) == 0;
  int shift = either_is_page ? PAGE_SHIFT : CACHE_LINE_SHIFT;
  return a->address >> shift == b->address >> shift;
}

static bool repeats_error(const struct error_report *error, const struct error_report *report) {
  return error->details.severity == report->details.severity &&
         !was_reported_by(error, report->reporter) &&
         may_be_same_place(&error->details, &report->details);
}

/* Returns the index of the first report of the same error, which may be `index` itself. */
static size_t find_error(const struct error_report *reports, size_t index) {
  const struct error_report *report = &reports[index];
  bool is_latest_of_gpu = true;
  for (size_t back = 1; back <= index && back <= LOOK_BACK; back++) {
    const struct error_report *earlier = &reports[index - back];
    if (!error_reports_are_near(earlier, report))
      break;
    if (earlier->role != LINE_REPORT || earlier->details.gpu != report->details.gpu ||
        is_in_xid_burst(earlier) != is_in_xid_burst(report))
      continue;
    const struct error_report *error = &reports[earlier->first];
    if (is_in_xid_burst(report) ? continues_burst(error, report, is_latest_of_gpu)
                                : repeats_error(error, report))
      return earlier->first;
    is_latest_of_gpu = false;
  }
  return index;
}

static void join_burst(struct error_report *error, const struct error_report *report) {
  struct error_details *details = &error->details;
  if (report->details.severity == SEVERITY_UNCORRECTED) {
    details->severity = SEVERITY_UNCORRECTED;
    details->permanent = false;
  }
  if (!details->address || details->address == report->details.address >> PAGE_SHIFT)
    details->address = report->details.address;
  if (report->reporter == BY_XID_CONTAINMENT && !was_reported_by(error, BY_XID_CONTAINMENT))
    error->text_hash = report->text_hash;
}

/* EDAC overrides the other reporters, so that a log gives the same faults as its EDAC lines
 * alone. */
static void join_host_error(struct error_report *error, const struct error_report *report) {
  struct error_details *details = &error->details;
  bool is_edac = report->reporter == BY_EDAC;
  bool edac_has_reported = was_reported_by(error, BY_EDAC);
  bool had_system_address = details->address && !details->address_is_local;
  bool gives_system_address = report->details.address && !report->details.address_is_local;
  bool takes_address = is_edac ? gives_system_address || !had_system_address
                               : gives_system_address && !had_system_address;
  if (takes_address) {
    details->address = report->details.address;
    details->address_is_local = report->details.address_is_local;
  }
  if (is_edac) {
    details->permanent = report->details.permanent;
    error->line = report->line;
    error->copy = report->copy;
  } else if (!edac_has_reported) {
    details->permanent |= report->details.permanent;
  }
}

static void merge_report(struct error_report *reports, size_t index) {
  struct error_report *report = &reports[index];
  report->first = find_error(reports, index);
  report->is_duplicate = report->first != index;
  struct error_report *error = &reports[report->first];
  if (report->is_duplicate && is_in_xid_burst(report))
    join_burst(error, report);
  else if (report->is_duplicate)
    join_host_error(error, report);
  error->reporters |= UINT32_C(1) << report->reporter;
}

/* Marks as unused the context lines with no report nearby, since their error gives no fault. */
static void mark_lone_context(struct error_report *reports, size_t count) {
  const struct error_report *before = NULL;
  size_t after = 0;
  for (size_t i = 0; i < count; i++) {
    if (reports[i].role != LINE_CONTEXT) {
      before = &reports[i];
      continue;
    }
    while (after < count && (after <= i || reports[after].role == LINE_CONTEXT))
      after++;
    bool follows = before && error_reports_are_near(before, &reports[i]);
    bool precedes = after < count && error_reports_are_near(&reports[after], &reports[i]);
    if (!follows && !precedes)
      reports[i].role = LINE_UNUSED;
  }
}

void error_reports_merge_duplicates(struct error_reports *reports) {
  struct error_report *items = reports->items;
  if (reports->count == 0)
    return;
  qsort(items, reports->count, sizeof *items, by_host_and_time);
  mark_lone_context(items, reports->count);
  for (size_t i = 0; i < reports->count; i++) {
    bool gives_fault = items[i].details.in_memory && items[i].details.severity != SEVERITY_UNKNOWN;
    if (items[i].role == LINE_REPORT && !gives_fault)
      items[i].role = LINE_UNUSED;
    if (items[i].role == LINE_REPORT)
      merge_report(items, i);
  }
  qsort(items, reports->count, sizeof *items, by_line);
}
