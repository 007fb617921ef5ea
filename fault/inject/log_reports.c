/* A line is held back until the next one shows whether it was wrapped. It is then filed under its
 * host, because the lines of many hosts may be interleaved, even within a report. */
#include "fault/inject/log_reports.h"

#include <math.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/random.h"
#include "base/text.h"
#include "fault/inject/log_prefix.h"
#include "fault/inject/log_structured.h"

enum {
  NEAR_S = 60,
  NEAR_LINES = 200, /* in a log without times */
  MAX_WRAPPED_LINES = 16,
  MAX_REPEATS = 1000000, /* a larger number is taken for damage */
};

struct host {
  uint64_t name;
  struct log_clock clock;
  size_t last_report[REPORTER_COUNT]; /* its index plus 1, or 0 */
};

/* A line, with those that it was wrapped onto. */
struct log_entry {
  char text[2048];
  uint64_t line;
  uint32_t line_count;
  uint64_t copies;
  struct log_prefix prefix;
  struct log_message message;
};

struct reader {
  struct log_reports *reports;
  struct log_formats *formats;
  void *hosts; /* a tree for tsearch() */
  struct log_entry held;
  uint32_t wrapped_lines; /* that have been added to its text */
  uint64_t heading;       /* the label that `clush -b` or dshbak gave the lines that follow */
  uint64_t last_rule;     /* the line of dashes above or below such a heading */
  uint64_t first_label;
};

bool log_reports_are_near(const struct log_report *a, const struct log_report *b) {
  if (a->host != b->host || a->boot != b->boot)
    return false;
  if (isnan(a->seconds) || isnan(b->seconds))
    return fabs((double)a->line - (double)b->line) <= NEAR_LINES;
  return fabs(a->seconds - b->seconds) <= NEAR_S;
}

/* Hosts */

static int by_name(const void *left, const void *right) {
  const struct host *a = left;
  const struct host *b = right;
  return (a->name > b->name) - (a->name < b->name);
}

/* Returns NULL if memory runs out. */
static struct host *find_host(struct reader *reader, uint64_t name) {
  struct host wanted = {.name = name};
  struct host **node = tfind(&wanted, &reader->hosts, by_name);
  if (node)
    return *node;
  struct host *host = malloc(sizeof *host);
  if (!host)
    return NULL;
  *host = wanted;
  if (tsearch(host, &reader->hosts, by_name))
    return host;
  free(host);
  return NULL;
}

/* A fault's place depends on this name. The first label adds nothing to it, so that one host's log
 * gives the same places with labels as without. */
static uint64_t host_name(struct reader *reader, const struct log_prefix *prefix) {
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
  const char *heading = reader->held.text;
  if (reader->last_rule && number == reader->last_rule + 2)
    reader->heading = hash_bytes(heading, strlen(heading));
  reader->last_rule = number;
}

/* Filing */

static bool append(struct log_reports *reports, const struct log_report *report,
                   struct error *error) {
  struct log_report *grown = array_grow(reports->items, reports->count, sizeof *report);
  if (!grown)
    return fail_memory(error);
  reports->items = grown;
  reports->items[reports->count++] = *report;
  return true;
}

static void add_detail(struct log_report *report, const struct log_report *detail) {
  struct log_facts *facts = &report->facts;
  if (!facts->severity)
    facts->severity = detail->facts.severity;
  if (!facts->address)
    facts->address = detail->facts.address;
  facts->in_memory |= detail->facts.in_memory;
  facts->permanent |= detail->facts.permanent;
  facts->address_is_local |= detail->facts.address_is_local;
  report->line_count += detail->line_count;
}

static bool file_report(struct log_reports *reports, struct host *host, struct log_report report,
                        uint64_t copies, struct error *error) {
  size_t *last = &host->last_report[report.reporter];
  if (report.role == LINE_DETAIL) {
    if (*last && log_reports_are_near(&reports->items[*last - 1], &report)) {
      add_detail(&reports->items[*last - 1], &report);
      return true;
    }
    report.role = LINE_REMARK;
  }
  if (copies > MAX_REPEATS)
    report.role = LINE_UNUSED;
  if (report.role != LINE_REPORT)
    return append(reports, &report, error);
  for (; report.copy < copies; report.copy++) {
    if (!append(reports, &report, error))
      return false;
    *last = reports->count;
    report.line_count = 0;
  }
  return true;
}

/* It tells neither of an error nor of the time. */
static bool is_blank(const struct log_entry *entry) {
  return entry->message.role == LINE_OTHER && entry->prefix.stamp.kind == STAMP_NONE;
}

static bool file_held_entry(struct reader *reader, struct error *error) {
  const struct log_entry *entry = &reader->held;
  const struct log_message *message = &entry->message;
  if (is_blank(entry))
    return true;
  struct host *host = find_host(reader, host_name(reader, &entry->prefix));
  if (!host)
    return fail_memory(error);
  double seconds = log_clock_advance(&host->clock, entry->prefix.stamp);
  if (message->role == LINE_BOOT)
    host->clock.boot++;
  if (message->role == LINE_OTHER || message->role == LINE_BOOT)
    return true;
  struct log_report report = {.role = message->role,
                              .reporter = message->reporter,
                              .facts = message->facts,
                              .host = host->name,
                              .seconds = seconds,
                              .line = entry->line,
                              .text_hash = hash_bytes(entry->text, strlen(entry->text)),
                              .boot = host->clock.boot,
                              .line_count = entry->line_count};
  return file_report(reader->reports, host, report, entry->copies, error);
}

/* Lines */

/* Adds a line that has no stamp to the held one, if it can be the rest of it. `alone` is what the
 * line says by itself. */
static bool unwrap(struct reader *reader, const char *line, const struct log_message *alone) {
  struct log_entry *held = &reader->held;
  if (!held->message.may_be_cut || is_blank(held) || reader->wrapped_lines >= MAX_WRAPPED_LINES)
    return false;
  /* A line that is a report by itself can be the rest only of one that was little but a prefix. */
  bool held_has_stamp = held->prefix.stamp.kind != STAMP_NONE;
  bool held_is_prefix =
      held_has_stamp && (held->message.role == LINE_OTHER || held->message.role == LINE_REMARK);
  if (line_is_usable(alone->role) && !held_is_prefix)
    return false;

  /* pdsh labels both parts of a line that was wrapped before it came. */
  size_t label_bytes = strnlen(held->text, held->prefix.label_bytes);
  const char *rest = strncmp(line, held->text, label_bytes) == 0 ? line + label_bytes : line;
  size_t held_length = strlen(held->text);
  text_append(held->text, sizeof held->text, "%s", rest);
  struct log_message joined = log_formats_match(reader->formats, held->text);
  bool says_more =
      line_is_usable(joined.role) && (!line_is_usable(held->message.role) || !joined.may_be_cut);
  /* In a log without times no line has a stamp, so the lack of one is no sign of wrapping. */
  if (!held_has_stamp && alone->role != LINE_OTHER && !says_more) {
    held->text[held_length] = '\0';
    return false;
  }
  reader->wrapped_lines++;
  if (says_more)
    held->line_count = 1 + reader->wrapped_lines;
  held->message = joined;
  return true;
}

/* The N of "message repeated N times", or 0. */
static uint64_t repeats_in(const char *line) {
  static const char words[] = "message repeated ";
  const char *found = strstr(line, words);
  return found ? strtoull(found + strlen(words), NULL, 10) : 0;
}

static bool take_line(void *context, char *line, uint64_t number, struct error *error) {
  struct reader *reader = context;
  struct log_entry *held = &reader->held;
  struct log_prefix prefix = log_prefix_read(line);
  struct log_message message = log_formats_match(reader->formats, line);
  bool is_rule = text_starts_with(line, "----------");
  if (prefix.stamp.kind == STAMP_NONE && !is_rule && unwrap(reader, line, &message))
    return true;
  if (!file_held_entry(reader, error))
    return false;
  follow_headings(reader, line, number);

  /* rsyslog quotes the message that it folded. Older daemons mean the line before. */
  uint64_t repeats = repeats_in(line);
  if (repeats && strstr(line, "last message repeated") && prefix.label == held->prefix.label) {
    message = held->message;
    message.may_be_cut = false;
    prefix.host = held->prefix.host;
  }
  size_t length = strnlen(line, sizeof held->text - 1);
  memcpy(held->text, line, length);
  held->text[length] = '\0';
  held->line = number;
  held->line_count = 1;
  held->copies = repeats ? repeats : 1;
  held->prefix = prefix;
  held->message = message;
  reader->wrapped_lines = 0;
  return true;
}

static bool take_raw_line(void *context, char *line, uint64_t number, struct error *error) {
  struct log_structured *structured = context;
  struct reader *reader = structured->context;
  reader->reports->lines = number;
  log_strip_colours(line);
  return log_structured_take(structured, line, number, error);
}

bool log_reports_read(struct log_reports *reports, const char *name, struct error *error) {
  *reports = (struct log_reports){0};
  struct reader reader = {.reports = reports, .formats = log_formats_open(error)};
  struct log_structured structured = {.visit = take_line, .context = &reader};
  if (!reader.formats)
    return false;
  bool ok = text_lines_read(name, take_raw_line, &structured, error) &&
            log_structured_flush(&structured, error) && file_held_entry(&reader, error);
  tdestroy(reader.hosts, free);
  log_formats_close(reader.formats);
  return ok;
}
