#include "report/html/escape.h"

#include <string.h>

#include "base/text.h"

static bool is_noncharacter(const char *at) {
  return text_starts_with(at, "\xef\xbf\xbe") || text_starts_with(at, "\xef\xbf\xbf");
}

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
    } else if (is_noncharacter(at)) {
      fputc('?', out);
      at += 2;
    } else {
      fputc(*at, out);
    }
  }
  fputs(whole ? "" : "…", out);
}

void escape_put_element(FILE *out, const char *opening, const char *text) {
  fprintf(out, "<%s>", opening);
  escape_put_text(out, text);
  fprintf(out, "</%.*s>", (int)strcspn(opening, " "), opening);
}
