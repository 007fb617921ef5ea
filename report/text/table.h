/* A table for a terminal, with each column as wide as its cells need. */
#pragma once

#include <stdio.h>

#include "base/json_util.h"

enum { TABLE_COLUMNS = 128 }; /* cells past this many in a row are dropped */

/* Start from zeroes. */
struct table {
  json_t *rows; /* an array of arrays of strings */
  int widths[TABLE_COLUMNS];
};

/* Starts a row. Tabs in `template` separate its first cells, each of which is filled from `object`
 * as report/text/phrase.h describes. */
void table_add_row(struct table *table, const json_t *object, const char *template);

/* Appends a cell to the last row. If its column is new, `heading` is appended to the first row. */
void table_add_cell(struct table *table, const char *heading, const char *text);

/* Prints and frees the table. The first `left_aligned` columns are aligned to the left, and the
 * rest to the right. */
void table_print(struct table *table, FILE *out, size_t left_aligned);
