/* Prefixes nest in this order, and any of them may be missing:
 *
 *   node01: kern.log:12:<4>Feb  9 16:45:03 node01 kernel: [ 9603.25] EDAC MC2: ...
 *   `-- labels --------'   `-- stamp ----' `-- host ----'
 *
 * Every line of a log passes through here, which is why it scans by hand and uses no regex. */
#include "fault/inject/error_log/line_prefix.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/random.h"
#include "base/text.h"

#define DIGITS "0123456789"
#define BLANKS " \t"

enum {
  DAY_S = 24 * 3600,
  YEAR_S = 365 * DAY_S,
  STAMP_REACH = 120, /* how far after its labels a line's stamp may begin */
  WORDS_BEFORE_PROGRAM = 4,
  CLOCK_JITTER_S = 5, /* the journal and the kernel stamp lines by clocks that differ a little */
};

/* In `shape`, a 9 stands for any digit. */
static bool has_shape(const char *text, const char *shape) {
  for (; *shape; text++, shape++)
    if (*shape == '9' ? !isdigit((unsigned char)*text) : *text != *shape)
      return false;
  return true;
}

static int two_digits(const char *text) {
  return 10 * (text[0] - '0') + (text[1] - '0');
}

static bool is_one_of(const char *word, size_t length, const char *const *names) {
  for (; *names; names++)
    if (strlen(*names) == length && memcmp(word, *names, length) == 0)
      return true;
  return false;
}

/* Labels */

/* Skips "<4>" from `dmesg -r` or syslog, and "kern  :warn  : " from `dmesg -x`. */
static const char *skip_priority(const char *text) {
  size_t digits = text[0] == '<' ? strspn(text + 1, DIGITS) : 0;
  if (digits > 0 && text[1 + digits] == '>')
    return text + digits + 2;
  const size_t field = strlen("kern  :");
  bool is_decoded = strnlen(text, 2 * field) == 2 * field && islower((unsigned char)text[0]) &&
                    text[field - 1] == ':' && islower((unsigned char)text[field]) &&
                    text[2 * field - 1] == ':' && text[2 * field] == ' ';
  return is_decoded ? text + 2 * field : text;
}

/* The length of the name in a leading "name:" or "name<tab>", or 0 if the text has no label. */
static size_t label_length(const char *text) {
  static const char *const message_tags[] = {"kernel", "mcelog", "rasdaemon", "mce",
                                             "core",   "NVRM",   "amdgpu",    NULL};
  size_t length = strcspn(text, ": \t[<;");
  if (text[length] != ':' && text[length] != '\t')
    return 0;
  bool is_hour = length >= 2 && has_shape(text + length - 2, "99:99:99");
  return is_hour || is_one_of(text, length, message_tags) ? 0 : length;
}

/* dmesg and dmesg.0 are files of one host. */
static size_t without_rotation(const char *file, size_t length) {
  bool rotated = length > 2 && has_shape(file + length - 2, ".9");
  return rotated ? length - 2 : length;
}

static const char *read_labels(const char *line, struct line_prefix *prefix) {
  const char *text = line;
  for (;;) {
    text += strspn(text, BLANKS);
    const char *after_priority = skip_priority(text);
    if (after_priority > text)
      return after_priority + strspn(after_priority, BLANKS);
    size_t length = label_length(text);
    if (length == 0)
      return text;
    /* pdsh and srun put a space after their colon. grep puts none after a file or a line number. */
    bool spaced = text[length] == ':' && text[length + 1] == ' ';
    bool is_line_number = !spaced && strspn(text, DIGITS) == length;
    if (!is_line_number) {
      size_t name_length = spaced ? length : without_rotation(text, length);
      prefix->label = random_at(prefix->label, hash_bytes(text, name_length));
    }
    text += length + 1 + spaced;
    prefix->label_bytes = (size_t)(text - line);
  }
}

/* Timestamps. Each reader returns the end of its timestamp, or NULL if the text has another
 * form. */

/* "4,1355,9603250000,-;" from /dev/kmsg, whose third field is in microseconds. */
static const char *read_kmsg(const char *text, struct stamp *stamp) {
  const char *field = text;
  for (int i = 0; i < 3; i++) {
    size_t digits = strspn(text, DIGITS);
    if (digits == 0 || (text[digits] != ',' && text[digits] != ';'))
      return NULL;
    field = text;
    text += digits + 1;
  }
  *stamp = (struct stamp){.kind = STAMP_UPTIME, .seconds = strtod(field, NULL) / 1e6};
  return text;
}

/* "1770655503.25", and the inside of "[ 9603.25]", "[ +17.25]" and "[<  17.25>]". */
static const char *read_seconds(const char *text, struct stamp *stamp) {
  size_t lead = strspn(text, " +<");
  const char *number = text + lead;
  size_t whole = strspn(number, DIGITS);
  if (whole == 0 || whole > 12 || !has_shape(number + whole, ".9"))
    return NULL;
  char *end = NULL;
  double seconds = strtod(number, &end);
  if (!strchr(" ]>", *end) || !isfinite(seconds))
    return NULL;
  bool is_delta = strspn(text, " ") < lead;
  *stamp = (struct stamp){.kind = is_delta ? STAMP_DELTA : STAMP_UPTIME, .seconds = seconds};
  return end;
}

/* Returns the start of the day that the text from `start` to `end` names. */
static struct stamp read_date(const char *start, const char *end) {
  for (const char *word = start; word < end; word++) {
    if (word > start && isalnum((unsigned char)word[-1]))
      continue;
    struct tm date = {.tm_year = 70};
    if (has_shape(word, "9999-99-99") && strptime(word, "%Y-%m-%d", &date))
      return (struct stamp){.kind = STAMP_DATE, .seconds = (double)timegm(&date)};
    const char *after = isalpha((unsigned char)*word) ? strptime(word, "%b %d", &date) : NULL;
    if (after && after < end) {
      bool leap_day = date.tm_mon == 1 && date.tm_mday == 29;
      return (struct stamp){STAMP_YEARLESS, (double)timegm(&date), leap_day};
    }
  }
  /* A date in another language or order still tells one day from another. */
  uint64_t some_day = hash_bytes(start, (size_t)(end - start)) % 1000000;
  return (struct stamp){.kind = STAMP_DATE, .seconds = (double)some_day * DAY_S};
}

/* Applies a time zone such as "+0100" or " -05:00", so that a change to summer time is no gap. */
static const char *read_zone(const char *text, struct stamp *stamp) {
  const char *sign = text + (*text == ' ');
  if ((*sign != '+' && *sign != '-') || !has_shape(sign + 1, "99"))
    return text;
  const char *minutes = sign + 3 + (sign[3] == ':');
  if (!has_shape(minutes, "99"))
    return text;
  int ahead_s = 3600 * two_digits(sign + 1) + 60 * two_digits(minutes);
  stamp->seconds -= *sign == '+' ? ahead_s : -ahead_s;
  return minutes + 2;
}

/* "16:45:03.25+01:00", or the "16:45]" of `dmesg -H`, with the date that lies before it. */
static const char *read_time_of_day(const char *date, const char *text, struct stamp *stamp) {
  bool has_seconds = has_shape(text, "99:99:99") && text[8] != ':';
  if (!has_seconds && !has_shape(text, "99:99]"))
    return NULL;
  if (text > date && !strchr(" \tT[_-", text[-1])) /* part of a PCI address, for one */
    return NULL;
  *stamp = read_date(date, text);
  stamp->seconds += 3600 * two_digits(text) + 60 * two_digits(text + 3);
  if (!has_seconds)
    return text + strlen("16:45");
  stamp->seconds += two_digits(text + 6);
  text += strlen("16:45:03");
  if (*text == '.' || *text == ',') {
    double unit = 0.1;
    for (text++; isdigit((unsigned char)*text); text++) {
      stamp->seconds += unit * (*text - '0');
      unit /= 10;
    }
  }
  return read_zone(text, stamp);
}

/* Finds the first timestamp. It need not be at the start, since an unknown prefix may precede
 * it. */
static const char *read_stamp(const char *text, struct stamp *stamp) {
  const char *end = read_kmsg(text, stamp);
  if (!end)
    end = read_seconds(text, stamp);
  for (const char *at = text; !end && *at && at < text + STAMP_REACH; at++)
    end = *at == '[' ? read_seconds(at + 1, stamp) : read_time_of_day(text, at, stamp);
  return end;
}

/* Hosts */

/* The host is the word before "kernel:", "mcelog[812]:" or "rasdaemon.service[90]:". RFC 5424 has
 * no colon there, but fields such as " - " after the program's name. */
static uint64_t read_host(const char *text) {
  static const char *const programs[] = {"kernel", "mcelog", "rasdaemon", NULL};
  const char *host = NULL;
  text += strcspn(text, BLANKS) * (text[0] == ']');
  for (int words = 0; words <= WORDS_BEFORE_PROGRAM; words++) {
    text += strspn(text, BLANKS);
    size_t length = strcspn(text, ":[. ");
    const char *after = text + length;
    bool is_tag = *after != ' ' || after[1] == '-' || isdigit((unsigned char)after[1]);
    if (is_tag && is_one_of(text, length, programs))
      return host ? hash_bytes(host, strcspn(host, BLANKS)) : 0;
    /* BusyBox puts the facility and level between the host and the program. */
    if (!text_starts_with(text, "kern.") && !text_starts_with(text, "daemon."))
      host = text;
    text += strcspn(text, BLANKS);
  }
  return 0;
}

struct line_prefix line_prefix_parse(const char *line) {
  struct line_prefix prefix = {0};
  const char *after_labels = read_labels(line, &prefix);
  const char *after_stamp = read_stamp(after_labels, &prefix.stamp);
  prefix.host = read_host(after_stamp ? after_stamp : after_labels);
  return prefix;
}

/* Clocks */

static void count_years(struct log_clock *clock, struct stamp stamp) {
  double change_s = stamp.seconds - clock->last.seconds;
  if (fabs(change_s) > YEAR_S - 31 * DAY_S) /* between December and January */
    clock->years_s += change_s < 0 ? YEAR_S : -YEAR_S;
  if (clock->last.leap_day && !stamp.leap_day)
    clock->years_s += DAY_S;
}

double log_clock_advance(struct log_clock *clock, struct stamp stamp) {
  if (stamp.kind == STAMP_NONE)
    return NAN;
  if (stamp.kind == STAMP_DELTA) {
    clock->seconds += stamp.seconds;
    return clock->seconds;
  }
  bool same_kind = stamp.kind == clock->last.kind;
  if (same_kind && stamp.kind == STAMP_UPTIME &&
      stamp.seconds < clock->last.seconds - CLOCK_JITTER_S)
    clock->boot++;
  if (same_kind && stamp.kind == STAMP_YEARLESS)
    count_years(clock, stamp);
  clock->last = stamp;
  clock->seconds = stamp.seconds + (stamp.kind == STAMP_YEARLESS ? clock->years_s : 0);
  return clock->seconds;
}
