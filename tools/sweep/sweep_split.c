/* Only as much of YAML as it takes to tell where a value ends. Each run parses its own. */
#include <ctype.h>
#include <string.h>

#include "tools/sweep/sweep_plan.h"

/* The quote that closes the one at `at`, or NULL. */
static const char *closing_quote(const char *at) {
  char quote = *at;
  for (at++; *at; at++) {
    bool escape = quote == '"' ? at[0] == '\\' && at[1] : at[0] == quote && at[1] == quote;
    if (escape)
      at++;
    else if (*at == quote)
      return at;
  }
  return NULL;
}

/* A quote counts only where a scalar may begin, so bob's.bin is a plain path. */
static bool find_end(const char *text, const char **end, struct error *error) {
  char closers[DOCUMENT_MAX_DEPTH];
  size_t depth = 0;
  char before = ',';
  const char *at = text;
  for (; *at && (*at != ',' || depth > 0); at++) {
    if (strchr("'\"", *at) && strchr(depth > 0 ? "[{,:" : ",", before)) {
      at = closing_quote(at);
      if (!at)
        return fail_input(error, "a quote in '%.60s' is never closed", text);
    } else if (strchr("[{", *at)) {
      if (depth == sizeof closers)
        return fail_input(error, "a value is nested more than %zu deep", depth);
      closers[depth++] = *at == '[' ? ']' : '}';
    } else if (strchr("]}", *at) && (depth == 0 || closers[--depth] != *at)) {
      return fail_input(error, "a '%c' in '%.60s' closes nothing", *at, text);
    }
    if (!isspace((unsigned char)*at))
      before = *at;
  }
  *end = at;
  return depth == 0 || fail_input(error, "'%.60s' lacks a '%c'", text, closers[depth - 1]);
}

static bool add_value(struct argv *values, const char *start, const char *end,
                      struct error *error) {
  while (start < end && isspace((unsigned char)*start))
    start++;
  while (start < end && isspace((unsigned char)end[-1]))
    end--;
  if (start == end)
    return fail_input(error, "value %zu is empty", values->count + 1);
  argv_add_format(values, "%.*s", (int)(end - start), start);
  return !values->failed || fail_memory(error);
}

bool sweep_split(const char *text, struct argv *values, struct error *error) {
  for (const char *end = NULL;; text = end + 1) {
    if (!find_end(text, &end, error) || !add_value(values, text, end, error))
      return false;
    if (!*end)
      return true;
  }
}
