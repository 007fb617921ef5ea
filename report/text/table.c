#include "report/text/table.h"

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

/* Counts UTF-8 characters. */
static int text_width(const char *text) {
  int width = 0;
  for (; *text; text++)
    width += (*text & 0xc0) != 0x80;
  return width;
}

static void append_cell(struct table *table, json_t *row, const char *text) {
  struct phrase cell = phrase_format("%.400s", text);
  size_t column = json_array_size(row);
  text_make_printable(cell.text);
  if (column == TABLE_COLUMNS)
    return;
  json_array_append_new(row, json_string(cell.text));
  int width = text_width(cell.text);
  if (width > table->widths[column] && width <= WIDEST_COLUMN)
    table->widths[column] = width;
}

void table_add_cell(struct table *table, const char *heading, const char *text) {
  json_t *headings = json_array_get(table->rows, 0);
  json_t *row = json_array_get(table->rows, json_array_size(table->rows) - 1);
  append_cell(table, row, text);
  if (json_array_size(headings) < json_array_size(row))
    append_cell(table, headings, heading);
}

static void print_row(FILE *out, const json_t *row, const int *widths, size_t left_aligned) {
  int pending_spaces = 0; /* written only when text follows, so that no line ends in spaces */
  for (size_t column = 0; column < json_array_size(row); column++) {
    const char *cell = json_string_value(json_array_get(row, column));
    int padding = widths[column] > text_width(cell) ? widths[column] - text_width(cell) : 0;
    int before = column < left_aligned ? 0 : padding;
    pending_spaces += COLUMN_GAP + before;
    if (cell[0]) {
      fprintf(out, "%*s%s", pending_spaces, "", cell);
      pending_spaces = 0;
    }
    pending_spaces += padding - before;
  }
  fputc('\n', out);
}

void table_print(struct table *table, FILE *out, size_t left_aligned) {
  for (size_t i = 0; i < json_array_size(table->rows); i++)
    print_row(out, json_array_get(table->rows, i), table->widths, left_aligned);
  json_decref(table->rows);
}
