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

static struct phrase format_auto(double value) {
  double size = fabs(value);
  if (value > 0 && value < 0.001)
    return phrase_format("%.1e", value);
  if (size >= 10)
    return phrase_format("%.*f", size >= 1000 ? 0 : 1, value);
  return phrase_format("%.*f", size >= 0.1 || size == 0 ? 2 : 3, value);
}

/* `style` is the part of a placeholder after its colon. */
static struct phrase format_number(double value, const char *style) {
  uint64_t whole = (uint64_t)fmin(fmax(value, 0), 1e19);
  if (strcmp(style, "if") == 0 || (strcmp(style, "s") == 0 && value == 1))
    return (struct phrase){""};
  if (strcmp(style, "s") == 0)
    return phrase_format("s");
  if (isnan(value))
    return phrase_format("n/a");
  if (strcmp(style, "auto") == 0)
    return format_auto(value);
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

/* Appends the placeholder at `*template`, moves past it, and returns whether its value is set. */
static bool append_placeholder(struct phrase *phrase, const json_t *object, const char **template) {
  int length = (int)strcspn(*template, "}");
  INVARIANT((*template)[length] == '}');
  struct phrase inside = phrase_format("%.*s", length - 1, *template + 1);
  *template += length + 1;
  char *style = inside.text;
  char *expected = strsep(&style, ":");
  const char *path = strsep(&expected, "=");
  const json_t *value = json_at(object, path);
  struct phrase text =
      phrase_format("%s", json_is_string(value) ? json_string_value(value) : "n/a");
  if (style)
    text = format_number(json_figure_at(object, path), style);
  else if (json_is_integer(value))
    text = phrase_format("%lld", json_integer_value(value));
  if (expected)
    return strcmp(text.text, expected) == 0;
  text_make_printable(text.text);
  phrase_append(phrase, "%s", text.text);
  return json_is_real(value) || json_is_true(value) || json_integer_value(value) ||
         json_string_length(value);
}

/* Appends the text up to the end of the template, or of the optional part that `*template` is in.
 * Returns false if the first placeholder in that text, outside nested parts, is not set. */
static bool append_part(struct phrase *phrase, const json_t *object, const char **template) {
  bool keep = true;
  int placeholders = 0;
  while (**template && !strchr("|]", **template)) {
    if (**template == '{') {
      bool is_set = append_placeholder(phrase, object, template);
      if (placeholders++ == 0)
        keep = is_set;
    } else if (**template == '[') {
      struct phrase alternatives[2] = {0};
      ++*template;
      bool use_first = append_part(&alternatives[0], object, template);
      if (*(*template)++ == '|') {
        append_part(&alternatives[1], object, template);
        ++*template;
      }
      phrase_append(phrase, "%s", alternatives[use_first ? 0 : 1].text);
    } else {
      phrase_append(phrase, "%c", *(*template)++);
    }
  }
  return keep;
}

void phrase_append_json(struct phrase *phrase, const json_t *object, const char *template) {
  append_part(phrase, object, &template);
}

struct phrase phrase_from_json(const json_t *object, const char *template) {
  struct phrase phrase = {""};
  phrase_append_json(&phrase, object, template);
  return phrase;
}
