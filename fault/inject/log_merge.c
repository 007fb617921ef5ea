#include "fault/inject/log_merge.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"

enum {
  LOOK_BACK = 512, /* reports; it bounds the time that a storm of errors takes */
  PAGE_SHIFT = 12,
  CACHE_LINE_SHIFT = 6,
};

static int by_line(const void *left, const void *right) {
  const struct log_report *a = left;
  const struct log_report *b = right;
  return a->line != b->line ? COMPARE(a->line, b->line) : COMPARE(a->copy, b->copy);
}

static int by_host_and_time(const void *left, const void *right) {
  const struct log_report *a = left;
  const struct log_report *b = right;
  double a_seconds = isnan(a->seconds) ? -INFINITY : a->seconds;
  double b_seconds = isnan(b->seconds) ? -INFINITY : b->seconds;
  if (a->host != b->host)
    return COMPARE(a->host, b->host);
  if (a->boot != b->boot)
    return COMPARE(a->boot, b->boot);
  return a_seconds != b_seconds ? COMPARE(a_seconds, b_seconds) : by_line(a, b);
}

static bool is_in_xid_burst(const struct log_report *report) {
  return report->reporter >= BY_XID_ERROR;
}

static bool was_told_by(const struct log_report *error, enum reporter reporter) {
  return error->reporters >> reporter & 1;
}

/* Page retirement gives the number of the page where the other Xids give an address. */
static bool is_same_gpu_page(uint64_t a, uint64_t b) {
  return a >> PAGE_SHIFT == b >> PAGE_SHIFT || a >> PAGE_SHIFT == b || a == b >> PAGE_SHIFT;
}

static bool continues_burst(const struct log_report *error, const struct log_report *report,
                            bool is_latest_of_gpu) {
  uint64_t address = report->facts.address;
  bool both_located = address && error->facts.address;
  if (both_located ? !is_same_gpu_page(address, error->facts.address) : !is_latest_of_gpu)
    return false;
  /* Containment is reported for each process. With no times to go by, the very same line once more
   * must be of a later error. */
  if (report->reporter == BY_XID_CONTAINMENT)
    return !isnan(report->seconds) || !was_told_by(error, BY_XID_CONTAINMENT) ||
           report->text_hash != error->text_hash;
  return report->reporter == BY_XID_CHANNEL || !was_told_by(error, report->reporter);
}

/* Some reporters round an address down to its cache line, and some to its page. */
static bool may_be_same_place(const struct log_facts *a, const struct log_facts *b) {
  if (!a->address || !b->address || a->address_is_local != b->address_is_local)
    return true;
  bool either_is_page = a->address % (1 << PAGE_SHIFT) == 0 || b->address % (1 << PAGE_SHIFT) == 0;
  int shift = either_is_page ? PAGE_SHIFT : CACHE_LINE_SHIFT;
  return a->address >> shift == b->address >> shift;
}

static bool retells_error(const struct log_report *error, const struct log_report *report) {
  return error->facts.severity == report->facts.severity && !was_told_by(error, report->reporter) &&
         may_be_same_place(&error->facts, &report->facts);
}

/* The report that stands for the error that report `index` tells of: an earlier one, or itself. */
static size_t find_error(const struct log_report *reports, size_t index) {
  const struct log_report *report = &reports[index];
  bool is_latest_of_gpu = true;
  for (size_t back = 1; back <= index && back <= LOOK_BACK; back++) {
    const struct log_report *earlier = &reports[index - back];
    if (!log_reports_are_near(earlier, report))
      break;
    if (earlier->role != LINE_REPORT || earlier->facts.gpu != report->facts.gpu ||
        is_in_xid_burst(earlier) != is_in_xid_burst(report))
      continue;
    const struct log_report *error = &reports[earlier->first];
    if (is_in_xid_burst(report) ? continues_burst(error, report, is_latest_of_gpu)
                                : retells_error(error, report))
      return earlier->first;
    is_latest_of_gpu = false;
  }
  return index;
}

static void join_burst(struct log_report *error, const struct log_report *report) {
  struct log_facts *facts = &error->facts;
  if (report->facts.severity == SEVERITY_UNCORRECTED) {
    facts->severity = SEVERITY_UNCORRECTED;
    facts->permanent = false;
  }
  if (!facts->address || facts->address == report->facts.address >> PAGE_SHIFT)
    facts->address = report->facts.address;
  if (report->reporter == BY_XID_CONTAINMENT && !was_told_by(error, BY_XID_CONTAINMENT))
    error->text_hash = report->text_hash;
}

/* EDAC's word counts above the others', so that a log gives the faults that its EDAC lines give. */
static void join_host_error(struct log_report *error, const struct log_report *report) {
  struct log_facts *facts = &error->facts;
  bool is_edac = report->reporter == BY_EDAC;
  bool edac_has_told = was_told_by(error, BY_EDAC);
  bool had_system_address = facts->address && !facts->address_is_local;
  bool gives_system_address = report->facts.address && !report->facts.address_is_local;
  bool takes_address = is_edac ? gives_system_address || !had_system_address
                               : gives_system_address && !had_system_address;
  if (takes_address) {
    facts->address = report->facts.address;
    facts->address_is_local = report->facts.address_is_local;
  }
  if (is_edac) {
    facts->permanent = report->facts.permanent;
    error->line = report->line;
    error->copy = report->copy;
  } else if (!edac_has_told) {
    facts->permanent |= report->facts.permanent;
  }
}

static void merge_report(struct log_report *reports, size_t index) {
  struct log_report *report = &reports[index];
  report->first = find_error(reports, index);
  report->is_duplicate = report->first != index;
  struct log_report *error = &reports[report->first];
  if (report->is_duplicate && is_in_xid_burst(report))
    join_burst(error, report);
  else if (report->is_duplicate)
    join_host_error(error, report);
  error->reporters |= UINT32_C(1) << report->reporter;
}

static bool gives_fault(const struct log_facts *facts) {
  return facts->in_memory && facts->severity != SEVERITY_UNKNOWN;
}

/* A remark that has a report neither before nor after it is all that the log says of its error. */
static void mark_lone_remarks(struct log_report *reports, size_t count) {
  const struct log_report *before = NULL;
  size_t after = 0;
  for (size_t i = 0; i < count; i++) {
    if (reports[i].role != LINE_REMARK) {
      before = &reports[i];
      continue;
    }
    while (after < count && (after <= i || reports[after].role == LINE_REMARK))
      after++;
    bool follows = before && log_reports_are_near(before, &reports[i]);
    bool precedes = after < count && log_reports_are_near(&reports[after], &reports[i]);
    if (!follows && !precedes)
      reports[i].role = LINE_UNUSED;
  }
}

void log_merge(struct log_reports *reports) {
  struct log_report *items = reports->items;
  if (reports->count == 0)
    return;
  qsort(items, reports->count, sizeof *items, by_host_and_time);
  mark_lone_remarks(items, reports->count);
  for (size_t i = 0; i < reports->count; i++) {
    if (items[i].role == LINE_REPORT && !gives_fault(&items[i].facts))
      items[i].role = LINE_UNUSED;
    if (items[i].role == LINE_REPORT)
      merge_report(items, i);
  }
  qsort(items, reports->count, sizeof *items, by_line);
}
