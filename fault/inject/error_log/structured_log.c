#include "fault/inject/error_log/structured_log.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"

enum entry_field { ENTRY_TIME, ENTRY_HOST, ENTRY_MESSAGE, ENTRY_FIELDS };
enum { ENTRY_VALUE_BYTES = 2048 };

struct structured_log {
  text_line_visitor *visit;
  void *context;
  char values[ENTRY_FIELDS][ENTRY_VALUE_BYTES]; /* of the entry that is being read */
  uint64_t message_line, last_line;
};

static const struct field_name {
  const char *name;
  enum entry_field field;
  bool in_microseconds;
} field_names[] = {
    {"__REALTIME_TIMESTAMP=", ENTRY_TIME, true},
    {"\"__REALTIME_TIMESTAMP\"", ENTRY_TIME, true},
    {"_HOSTNAME=", ENTRY_HOST, false},
    {"\"_HOSTNAME\"", ENTRY_HOST, false},
    {"MESSAGE=", ENTRY_MESSAGE, false},
    {"\"MESSAGE\"", ENTRY_MESSAGE, false},
    {"\"time\"", ENTRY_TIME, false},
    {"\"msg\"", ENTRY_MESSAGE, false},
};

static bool flush_entry(struct structured_log *log, struct error *error) {
  char line[sizeof log->values + 16];
  bool has_message = log->values[ENTRY_MESSAGE][0];
  text_format(line, sizeof line, "%s %s kernel: %s", log->values[ENTRY_TIME],
              log->values[ENTRY_HOST], log->values[ENTRY_MESSAGE]);
  for (int field = 0; field < ENTRY_FIELDS; field++)
    log->values[field][0] = '\0';
  return !has_message || log->visit(log->context, line, log->message_line, error);
}

/* Fields come in any order, so a field that is already set starts the next entry. */
static bool set_field(struct structured_log *log, enum entry_field field, const char *value,
                      size_t length, struct error *error) {
  if (log->values[field][0] && !flush_entry(log, error))
    return false;
  text_format(log->values[field], ENTRY_VALUE_BYTES, "%.*s",
              (int)min_u64(length, ENTRY_VALUE_BYTES), value);
  return true;
}

/* Escapes are left as they are, since no pattern depends on a character that JSON escapes. */
static const char *json_value(const char *after_name, size_t *length) {
  const char *value = after_name + strspn(after_name, " :");
  if (*value != '"') {
    *length = strcspn(value, ",}");
    return value;
  }
  const char *end = ++value;
  while (*end && *end != '"')
    end += end[0] == '\\' && end[1] ? 2 : 1;
  *length = (size_t)(end - value);
  return value;
}

/* Returns the field's value in this line, or NULL. */
static const char *find_value(const char *text, bool is_json, const char *name, size_t *length) {
  if (name[0] == '"') {
    const char *found = is_json ? strstr(text, name) : NULL;
    return found ? json_value(found + strlen(name), length) : NULL;
  }
  if (text[0] != name[0] || !text_starts_with(text, name))
    return NULL;
  *length = strlen(text + strlen(name));
  return text + strlen(name);
}

static void strip_colours(char *line) {
  char *out = strchr(line, '\033');
  if (!out)
    return;
  for (const char *in = out; *in;) {
    if (in[0] == '\033' && in[1] == '[') {
      in += 2 + strspn(in + 2, "0123456789;:");
      in += *in != '\0';
    } else {
      *out++ = *in++;
    }
  }
  *out = '\0';
}

static bool add_line(void *context, char *line, uint64_t number, struct error *error) {
  struct structured_log *log = context;
  log->last_line = number;
  strip_colours(line);
  /* The json-seq mode starts an entry with a record separator, and json-sse with "data: ". */
  const char *text = line + strspn(line, " \t\x1e");
  bool is_json = text[0] == '"' || text[0] == '{' || text_starts_with(text, "data: {");
  bool has_field = false;
  for (size_t i = 0; i < COUNT_OF(field_names); i++) {
    const struct field_name *known = &field_names[i];
    char seconds[32];
    size_t length = 0;
    const char *value = find_value(text, is_json, known->name, &length);
    if (!value)
      continue;
    if (known->in_microseconds) {
      text_format(seconds, sizeof seconds, "%.6f", strtod(value, NULL) / 1e6);
      value = seconds;
      length = strlen(seconds);
    }
    if (!set_field(log, known->field, value, length, error))
      return false;
    if (known->field == ENTRY_MESSAGE)
      log->message_line = number;
    has_field = true;
  }
  if (has_field)
    return true;
  /* The verbose mode heads an entry with its date and its cursor. */
  const char *cursor = strstr(text, " [s=");
  if (cursor && strstr(cursor, ";i="))
    return set_field(log, ENTRY_TIME, text, (size_t)(cursor - text), error);
  if (text[0] == '}' && !flush_entry(log, error))
    return false;
  return log->visit(log->context, line, number, error);
}

bool structured_log_read(const char *name, text_line_visitor *visit, void *context, uint64_t *lines,
                         struct error *error) {
  struct structured_log log = {.visit = visit, .context = context};
  bool ok = text_lines_read(name, add_line, &log, error) && flush_entry(&log, error);
  *lines = log.last_line;
  return ok;
}
