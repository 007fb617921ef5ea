/* Cells of CSV tables, as RFC 4180 has them. */
#ifndef REPORT_EXPORT_CSV_H
#define REPORT_EXPORT_CSV_H

#include <stdio.h>

/* One cell, with no separator. Text that a spreadsheet would take for a formula gets an apostrophe
 * in front; a plain number such as -1.5 does not. */
void csv_put_text(FILE *out, const char *text);

#endif
