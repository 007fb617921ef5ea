/* A table for a terminal, with each column as wide as its cells need. */
#ifndef REPORT_TEXT_TABLE_H
#define REPORT_TEXT_TABLE_H

#include <stdio.h>

#include "base/json.h"

struct table {
  json_t *lines; /* lists of text; start with NULL */
};

void table_begin_line(struct table *columns);
void table_add(struct table *columns, const char *format, ...) PRINTF_LIKE(2);

/* Also frees them. Columns from `first_right` on are aligned to the right. */
void table_show(struct table *columns, FILE *out, size_t first_right);

/* A labelled paragraph, folded. */
void table_remark(FILE *out, const char *label, const char *format, ...) PRINTF_LIKE(3);

#endif
