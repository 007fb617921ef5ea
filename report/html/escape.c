#include "report/html/escape.h"

#include <stdarg.h>
#include <string.h>

void escape_put_text(FILE *out, const char *text) {
  static const char special[] = "&<>\"'";
  static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&quot;", "&#39;"};
  char copy[ESCAPE_TEXT_BYTES];
  bool whole = text_format(copy, sizeof copy, "%s", text);
  for (char *at = strpbrk(copy, "\t\r\n"); at; at = strpbrk(at, "\t\r\n"))
    *at = ' ';
  text_make_printable(copy);
  for (const char *at = copy; *at; at++) {
    const char *found = strchr(special, *at);
    if (found) {
      fputs(entities[found - special], out);
    } else if (text_starts_with(at, "\xef\xbf\xbe") || text_starts_with(at, "\xef\xbf\xbf")) {
      fputc('?', out); /* U+FFFE and U+FFFF are not characters */
      at += 2;
    } else {
      fputc(*at, out);
    }
  }
  fputs(whole ? "" : "…", out);
}

void escape_put_markup(FILE *out, const char *markup, ...) {
  va_list args;
  va_start(args, markup);
  for (const char *hole = NULL; (hole = strstr(markup, "%s")); markup = hole + 2) {
    fwrite(markup, 1, (size_t)(hole - markup), out);
    escape_put_text(out, va_arg(args, const char *));
  }
  fputs(markup, out);
  va_end(args);
}
