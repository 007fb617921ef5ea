#include "report/text/table.h"

#include <stdarg.h>
#include <stdlib.h>

#include "base/text.h"
#include "report/text/summary.h"

/* One long cell may jut out, rather than push every line off the screen. */
enum { CELL_BYTES = 400, WIDEST_COLUMN = 48 };

void table_begin_line(struct table *columns) {
  columns->lines = columns->lines ? columns->lines : json_array();
  json_array_append_new(columns->lines, json_array());
}

void table_add(struct table *columns, const char *format, ...) {
  char text[CELL_BYTES];
  va_list args;
  va_start(args, format);
  vsnprintf(text, sizeof text, format, args);
  va_end(args);
  text_make_printable(text);
  json_array_append_new(json_array_get(columns->lines, json_array_size(columns->lines) - 1),
                        json_string(text));
}

static const char *cell_of(const json_t *line, size_t column) {
  const char *text = json_string_value(json_array_get(line, column));
  return text ? text : "";
}

static int width_of(const char *text) {
  int width = 0;
  for (; *text; text++)
    width += (*text & 0xc0) != 0x80;
  return width;
}

static int column_width(const json_t *lines, size_t column) {
  int widest = 0;
  for (size_t i = 0; i < json_array_size(lines); i++) {
    int width = width_of(cell_of(json_array_get(lines, i), column));
    widest = width > widest && width <= WIDEST_COLUMN ? width : widest;
  }
  return widest;
}

static void show_line(FILE *out, const json_t *line, const int *widths, size_t count,
                      size_t first_right) {
  int owed = 0; /* spaces, which are written only if something follows them */
  for (size_t column = 0; column < count; column++) {
    const char *text = cell_of(line, column);
    int spare = widths[column] > width_of(text) ? widths[column] - width_of(text) : 0;
    owed += 2 + (column >= first_right ? spare : 0);
    if (text[0])
      fprintf(out, "%*s%s", owed, "", text);
    owed = (text[0] ? 0 : owed) + (column >= first_right ? 0 : spare);
  }
  fputc('\n', out);
}

void table_show(struct table *columns, FILE *out, size_t first_right) {
  size_t count = json_array_size(json_array_get(columns->lines, 0));
  int *widths = calloc(count + 1, sizeof *widths);
  for (size_t column = 0; widths && column < count; column++)
    widths[column] = column_width(columns->lines, column);
  for (size_t i = 0; widths && i < json_array_size(columns->lines); i++)
    show_line(out, json_array_get(columns->lines, i), widths, count, first_right);
  free(widths);
  json_decref(columns->lines);
  columns->lines = NULL;
}

void table_remark(FILE *out, const char *label, const char *format, ...) {
  va_list args;
  va_start(args, format);
  summary_vrow(out, label, format, args);
  va_end(args);
}
