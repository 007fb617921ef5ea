/* Writes the cells of CSV tables, as RFC 4180 defines them. */
#pragma once

#include <stdio.h>

#include "base/json_util.h"

/* Writes one cell, with no separator. Text that a spreadsheet would take for a formula gets an
 * apostrophe in front; an ordinary number such as -1.5 does not. */
void csv_put_text(FILE *out, const char *text);

/* Writes a comma and then a JSON value. A value that is null or missing gives an empty cell. */
void csv_put_value(FILE *out, const json_t *value);

/* Calls csv_put_value() for the value at each of the NULL-terminated `keys`. */
void csv_put_values(FILE *out, const json_t *object, const char *const *keys);

/* Writes the same keys as column headings, each after a comma. */
void csv_put_headings(FILE *out, const char *const *keys);
