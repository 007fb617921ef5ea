#include "report/text/phrase.h"

#include <math.h>
#include <stdlib.h>

#include "base/invariant.h"
#include "base/text.h"
#include "report/text/quantity.h"

__attribute__((format(printf, 2, 0))) static void append(struct phrase *phrase, const char *format,
                                                         va_list args) {
  size_t used = strlen(phrase->text);
  vsnprintf(phrase->text + used, sizeof phrase->text - used, format, args);
}

struct phrase phrase_format(const char *format, ...) {
  struct phrase phrase = {""};
  va_list args;
  va_start(args, format);
  append(&phrase, format, args);
  va_end(args);
  return phrase;
}

void phrase_append(struct phrase *phrase, const char *format, ...) {
  va_list args;
  va_start(args, format);
  append(phrase, format, args);
  va_end(args);
}

void phrase_append_item(struct phrase *list, const char *format, ...) {
  if (list->text[0])
    phrase_append(list, ", ");
  va_list args;
  va_start(args, format);
  append(list, format, args);
  va_end(args);
}

/* `style` is the part of a placeholder after its colon. */
static struct phrase format_number(double value, const char *style) {
  uint64_t whole = (uint64_t)fmin(fmax(value, 0), 1e19);
  if (strcmp(style, "s") == 0)
    return phrase_format("%s", value == 1 ? "" : "s");
  if (isnan(value))
    return phrase_format("n/a");
  if (strcmp(style, "count") == 0)
    return phrase_format("%s", show_count(whole).text);
  if (strcmp(style, "time") == 0)
    return phrase_format("%s", show_seconds(value).text);
  if (strcmp(style, "size") == 0)
    return phrase_format("%s", show_size(whole).text);
  if (strcmp(style, "binary") == 0)
    return phrase_format("%s", quantity_show(value, QUANTITY_BINARY_BYTES).text);

  char *letter = NULL;
  int precision = (int)strtol(style + strspn(style, "+."), &letter, 10);
  if (*letter == '%')
    return phrase_format(style[0] == '+' ? "%+.*f%%" : "%.*f%%", precision, 100 * value);
  INVARIANT(*letter == 'f' || *letter == 'g');
  return phrase_format(*letter == 'f' ? "%.*f" : "%.*g", precision, value);
}

static struct phrase fill_placeholder(const json_t *object, char *placeholder) {
  char *style = placeholder;
  const char *path = strsep(&style, ":");
  const json_t *value = json_at(object, path);
  if (style)
    return format_number(json_figure_at(object, path), style);
  if (json_is_integer(value))
    return phrase_format("%lld", json_integer_value(value));
  struct phrase text =
      phrase_format("%s", json_is_string(value) ? json_string_value(value) : "n/a");
  text_make_printable(text.text);
  return text;
}

void phrase_append_json(struct phrase *phrase, const json_t *object, const char *template) {
  struct phrase copy = phrase_format("%s", template);
  for (char *rest = copy.text; rest;) {
    phrase_append(phrase, "%s", strsep(&rest, "{"));
    if (rest)
      phrase_append(phrase, "%s", fill_placeholder(object, strsep(&rest, "}")).text);
  }
}

struct phrase phrase_from_json(const json_t *object, const char *template) {
  struct phrase phrase = {""};
  phrase_append_json(&phrase, object, template);
  return phrase;
}
