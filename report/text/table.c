#include "report/text/table.h"

#include "base/text.h"
#include "report/text/phrase.h"

/* A cell that is wider than this sticks out, rather than push every row off the screen. */
enum { WIDEST_COLUMN = 48, COLUMN_GAP = 2 };

void table_add_row(struct table *table, const json_t *object, const char *template) {
  if (!table->rows)
    table->rows = json_array();
  json_array_append_new(table->rows, json_array());
  struct phrase cells = phrase_format("%s", template);
  for (char *rest = cells.text; rest;)
    table_add_cell(table, "", phrase_from_json(object, strsep(&rest, "\t")).text);
}

static void append_cell(json_t *row, const char *text) {
  struct phrase cell = phrase_format("%.400s", text);
  text_make_printable(cell.text);
  json_array_append_new(row, json_string(cell.text));
}

void table_add_cell(struct table *table, const char *heading, const char *text) {
  json_t *headings = json_array_get(table->rows, 0);
  json_t *row = json_array_get(table->rows, json_array_size(table->rows) - 1);
  append_cell(row, text);
  if (json_array_size(headings) < json_array_size(row))
    append_cell(headings, heading);
}

/* Counts UTF-8 characters. A missing cell has none. */
static int cell_width(const json_t *cell) {
  int width = 0;
  for (const char *text = json_string_value(cell); text && *text; text++)
    width += (*text & 0xc0) != 0x80;
  return width;
}

static int column_width(const json_t *rows, size_t column) {
  int widest = 0;
  for (size_t i = 0; i < json_array_size(rows); i++) {
    int width = cell_width(json_array_get(json_array_get(rows, i), column));
    if (width > widest && width <= WIDEST_COLUMN)
      widest = width;
  }
  return widest;
}

static void print_row(FILE *out, const json_t *row, const json_t *widths, size_t left_aligned) {
  int pending_spaces = 0; /* written only when text follows, so that no line ends in spaces */
  for (size_t column = 0; column < json_array_size(row); column++) {
    const json_t *cell = json_array_get(row, column);
    int padding = (int)json_integer_value(json_array_get(widths, column)) - cell_width(cell);
    if (padding < 0)
      padding = 0;
    int before = column < left_aligned ? 0 : padding;
    pending_spaces += COLUMN_GAP + before;
    if (cell_width(cell) > 0) {
      fprintf(out, "%*s%s", pending_spaces, "", json_string_value(cell));
      pending_spaces = 0;
    }
    pending_spaces += padding - before;
  }
  fputc('\n', out);
}

void table_print(struct table *table, FILE *out, size_t left_aligned) {
  json_t *widths = json_array();
  for (size_t column = 0; column < json_array_size(json_array_get(table->rows, 0)); column++)
    json_array_append_new(widths, json_integer(column_width(table->rows, column)));
  for (size_t i = 0; i < json_array_size(table->rows); i++)
    print_row(out, json_array_get(table->rows, i), widths, left_aligned);
  json_decref(widths);
  json_decref(table->rows);
  table->rows = NULL;
}
