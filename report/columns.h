/* A table for a terminal, with each column as wide as its cells need. */
#ifndef REPORT_COLUMNS_H
#define REPORT_COLUMNS_H

#include <stdio.h>

#include "base/json.h"

struct columns {
  json_t *lines; /* lists of text; start with NULL */
};

void columns_begin_line(struct columns *columns);
void columns_add(struct columns *columns, const char *format, ...) PRINTF_LIKE(2);

/* Also frees them. Columns from `first_right` on are aligned to the right. */
void columns_show(struct columns *columns, FILE *out, size_t first_right);

/* A labelled paragraph, folded. */
void columns_remark(FILE *out, const char *label, const char *format, ...) PRINTF_LIKE(3);

#endif
