#include "report/export/csv.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static bool is_number(const char *text) {
  char *end = NULL;
  double value = strtod(text, &end);
  (void)value;
  return *end == '\0' && text[strspn(text, "+-.0123456789eE")] == '\0';
}

/* Some spreadsheets trim a cell before they look at it. */
static bool is_formula(const char *text) {
  char first = text[strspn(text, " \t\r\n")];
  return text[0] == '\t' || text[0] == '\r' || (first && strchr("=+-@", first) && !is_number(text));
}

void csv_put_text(FILE *out, const char *text) {
  /* A semicolon or tab separates cells in some locales. */
  bool quoted = strpbrk(text, ",;\t\"\r\n") != NULL;
  if (quoted)
    fputc('"', out);
  if (is_formula(text))
    fputc('\'', out);
  for (; *text; text++) {
    if (*text == '"')
      fputc('"', out);
    fputc(*text, out);
  }
  if (quoted)
    fputc('"', out);
}
