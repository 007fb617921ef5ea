/* Each line stays pending until the next one shows whether it was wrapped. Reports are tracked by
 * host, because the lines of many hosts may be interleaved, even within a report. */
#include "fault/inject/error_log/error_reports.h"

#include <math.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/heap.h"
#include "base/numbers.h"
#include "base/random.h"
#include "base/text.h"
#include "fault/inject/error_log/line_prefix.h"
#include "fault/inject/error_log/structured_log.h"

enum {
  NEAR_S = 60,
  NEAR_LINES = 200, /* in a log without times */
  MAX_WRAPPED_LINES = 16,
  MAX_REPEATS = 1000000, /* a larger number is taken for damage */
};

struct host {
  uint64_t name;
  struct log_clock clock;
  size_t last_report[REPORTER_COUNT]; /* 1 + an index into the reports, or 0 */
};

/* A line, joined with the lines that it was wrapped onto. */
struct log_entry {
  char text[2048];
  uint64_t line;
  uint32_t line_count;
  uint32_t wrapped_lines; /* joined to it so far */
  uint64_t copies;
  struct line_prefix prefix;
  struct log_message message;
};

struct reader {
  struct error_reports *reports;
  struct message_patterns *patterns;
  void *hosts; /* a tree for tsearch() */
  struct log_entry pending;
  uint64_t heading;   /* the label that `clush -b` or dshbak gave the lines that follow */
  uint64_t last_rule; /* the line of dashes above or below such a heading */
  uint64_t first_label;
};

bool error_reports_are_near(const struct error_report *a, const struct error_report *b) {
  if (a->host != b->host || a->boot != b->boot)
    return false;
  if (isnan(a->seconds) || isnan(b->seconds))
    return fabs((double)a->line - (double)b->line) <= NEAR_LINES;
  return fabs(a->seconds - b->seconds) <= NEAR_S;
}

/* Hosts */

static int by_name(const void *left, const void *right) {
  return COMPARE(((const struct host *)left)->name, ((const struct host *)right)->name);
}

static struct host *find_host(struct reader *reader, uint64_t name) {
  struct host *fresh = heap_calloc(1, sizeof *fresh);
  fresh->name = name;
  struct host **node = heap_check(tsearch(fresh, &reader->hosts, by_name));
  if (*node != fresh)
    free(fresh);
  return *node;
}

/* Returns a hash that identifies the line's host. A fault's place depends on it. The first label in
 * a log is ignored, so that one host's log gives the same places with or without labels. */
static uint64_t host_name(struct reader *reader, const struct line_prefix *prefix) {
  uint64_t label = prefix->label ? prefix->label : reader->heading;
  bool named = prefix->host && prefix->host != hash_bytes("localhost", strlen("localhost"));
  if (named || !label)
    return prefix->host;
  if (!reader->first_label)
    reader->first_label = label;
  return label == reader->first_label ? prefix->host : label;
}

/* A heading is a line between two rules of dashes. */
static void follow_headings(struct reader *reader, const char *line, uint64_t number) {
  size_t dashes = strspn(line, "-");
  if (dashes < 10 || line[dashes])
    return;
  const char *heading = reader->pending.text;
  if (reader->last_rule && number == reader->last_rule + 2)
    reader->heading = hash_bytes(heading, strlen(heading));
  reader->last_rule = number;
}

/* Reports */

static void add_detail(struct error_report *report, const struct error_report *detail) {
  struct error_details *details = &report->details;
  if (!details->severity)
    details->severity = detail->details.severity;
  if (!details->address)
    details->address = detail->details.address;
  details->in_memory |= detail->details.in_memory;
  details->permanent |= detail->details.permanent;
  details->address_is_local |= detail->details.address_is_local;
  report->line_count += detail->line_count;
}

static void add_report(struct error_reports *reports, struct host *host, struct error_report report,
                       uint64_t copies) {
  size_t *last = &host->last_report[report.reporter];
  if (report.role == LINE_DETAIL) {
    if (*last && error_reports_are_near(&reports->items[*last - 1], &report)) {
      add_detail(&reports->items[*last - 1], &report);
      return;
    }
    report.role = LINE_CONTEXT;
  }
  if (copies > MAX_REPEATS)
    report.role = LINE_UNUSED;
  if (report.role != LINE_REPORT) {
    ARRAY_APPEND(reports->items, reports->count, report);
    return;
  }
  for (; report.copy < copies; report.copy++) {
    ARRAY_APPEND(reports->items, reports->count, report);
    *last = reports->count;
    report.line_count = 0;
  }
}

/* Whether the entry has neither an error message nor a time. */
static bool is_blank(const struct log_entry *entry) {
  return entry->message.role == LINE_OTHER && entry->prefix.stamp.kind == STAMP_NONE;
}

static void flush_pending(struct reader *reader) {
  const struct log_entry *entry = &reader->pending;
  const struct log_message *message = &entry->message;
  if (is_blank(entry))
    return;
  struct host *host = find_host(reader, host_name(reader, &entry->prefix));
  double seconds = log_clock_advance(&host->clock, entry->prefix.stamp);
  if (message->role == LINE_BOOT)
    host->clock.boot++;
  if (message->role == LINE_OTHER || message->role == LINE_BOOT)
    return;
  struct error_report report = {.role = message->role,
                                .reporter = message->reporter,
                                .details = message->details,
                                .host = host->name,
                                .seconds = seconds,
                                .line = entry->line,
                                .text_hash = hash_bytes(entry->text, strlen(entry->text)),
                                .boot = host->clock.boot,
                                .line_count = entry->line_count};
  add_report(reader->reports, host, report, entry->copies);
}

/* Lines */

/* Joins a line that has no timestamp to the pending entry, if it can be its continuation. `alone`
 * is what the line says by itself. */
static bool unwrap(struct reader *reader, const char *line, const struct log_message *alone) {
  struct log_entry *pending = &reader->pending;
  if (!pending->message.may_be_cut || is_blank(pending) ||
      pending->wrapped_lines >= MAX_WRAPPED_LINES)
    return false;
  /* A line that is a report by itself can only continue an entry that is little but a prefix. */
  bool has_stamp = pending->prefix.stamp.kind != STAMP_NONE;
  bool only_prefix =
      has_stamp && (pending->message.role == LINE_OTHER || pending->message.role == LINE_CONTEXT);
  if (line_is_usable(alone->role) && !only_prefix)
    return false;

  /* pdsh labels both parts of a line that was already wrapped. */
  size_t label_bytes = strnlen(pending->text, pending->prefix.label_bytes);
  const char *rest = strncmp(line, pending->text, label_bytes) == 0 ? line + label_bytes : line;
  size_t pending_length = strlen(pending->text);
  text_append(pending->text, sizeof pending->text, "%s", rest);
  struct log_message joined = message_patterns_match(reader->patterns, pending->text);
  bool says_more =
      line_is_usable(joined.role) && (!line_is_usable(pending->message.role) || !joined.may_be_cut);
  /* In a log without times no line has a stamp, so the lack of one is no sign of wrapping. */
  if (!has_stamp && alone->role != LINE_OTHER && !says_more) {
    pending->text[pending_length] = '\0';
    return false;
  }
  pending->wrapped_lines++;
  if (says_more)
    pending->line_count = 1 + pending->wrapped_lines;
  pending->message = joined;
  return true;
}

/* Returns the N of "message repeated N times", or 0. */
static uint64_t repeats_in(const char *line) {
  static const char words[] = "message repeated ";
  const char *found = strstr(line, words);
  return found ? strtoull(found + strlen(words), NULL, 10) : 0;
}

static bool read_line(void *context, char *line, uint64_t number, struct error *error) {
  (void)error;
  struct reader *reader = context;
  struct log_entry *pending = &reader->pending;
  struct line_prefix prefix = line_prefix_parse(line);
  struct log_message message = message_patterns_match(reader->patterns, line);
  bool is_rule = text_starts_with(line, "----------");
  if (prefix.stamp.kind == STAMP_NONE && !is_rule && unwrap(reader, line, &message))
    return true;
  flush_pending(reader);
  follow_headings(reader, line, number);

  /* rsyslog quotes the message that it folded. Older daemons mean the line before. */
  uint64_t repeats = repeats_in(line);
  if (repeats && strstr(line, "last message repeated") && prefix.label == pending->prefix.label) {
    message = pending->message;
    message.may_be_cut = false;
    prefix.host = pending->prefix.host;
  }
  *pending = (struct log_entry){.line = number,
                                .line_count = 1,
                                .copies = repeats ? repeats : 1,
                                .prefix = prefix,
                                .message = message};
  text_format(pending->text, sizeof pending->text, "%s", line);
  return true;
}

bool error_reports_read(struct error_reports *reports, const char *name, struct error *error) {
  *reports = (struct error_reports){0};
  struct reader reader = {.reports = reports, .patterns = message_patterns_open(error)};
  bool ok =
      reader.patterns && structured_log_read(name, read_line, &reader, &reports->lines, error);
  if (ok)
    flush_pending(&reader);
  tdestroy(reader.hosts, free);
  message_patterns_close(reader.patterns);
  return ok;
}
