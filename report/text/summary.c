/* The layout of a summary's rows. Each kind of summary is in a summary_KIND.c of its own. */
#include "report/text/summary.h"

#include "base/text.h"
#include "report/text/phrase.h"

enum { LABEL_COLUMNS = 14, SCREEN_COLUMNS = 100 };

void summary_fold(FILE *out, int indent, const char *text) {
  int column = indent;
  while (*text) {
    int spaces = (int)strspn(text, " ");
    int length = spaces + (int)strcspn(text + spaces, " ");
    if (column > indent && column + length > SCREEN_COLUMNS) {
      column = fprintf(out, "\n%*s", indent, "") - 1;
      text += spaces;
      length -= spaces;
    }
    fprintf(out, "%.*s", length, text);
    column += length;
    text += length;
  }
  fputc('\n', out);
}

void summary_row(FILE *out, const char *label, const char *text) {
  if (!text[0])
    return;
  struct phrase printable = phrase_format("%s", text);
  text_make_printable(printable.text);
  fprintf(out, "  %-*s", LABEL_COLUMNS - 2, label);
  summary_fold(out, LABEL_COLUMNS, printable.text);
}

void summary_json_row(FILE *out, const char *label, const json_t *object, const char *template) {
  summary_row(out, label, phrase_from_json(object, template).text);
}
