#include "report/export/csv.h"

#include <stdlib.h>

static bool is_number(const char *text) {
  char *end = NULL;
  (void)strtod(text, &end);
  return *end == '\0' && text[strspn(text, "+-.0123456789eE")] == '\0';
}

/* Some spreadsheets trim a cell before they decide whether it is a formula. */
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

void csv_put_value(FILE *out, const json_t *value) {
  char dumped[96] = "";
  if (value && !json_is_null(value))
    json_dumpb(value, dumped, sizeof dumped - 1, JSON_ENCODE_ANY | JSON_STYLE);
  fputc(',', out);
  csv_put_text(out, json_is_string(value) ? json_string_value(value) : dumped);
}

void csv_put_values(FILE *out, const json_t *object, const char *const *keys) {
  for (; *keys; keys++)
    csv_put_value(out, json_at(object, *keys));
}

void csv_put_headings(FILE *out, const char *const *keys) {
  for (; *keys; keys++)
    fprintf(out, ",%s", *keys);
}
