/* A result, a campaign or a plan, as one screen of text. All are made from the JSON alone, so
 * `status` shows exactly what `run` showed. */
#ifndef REPORT_TEXT_SUMMARY_H
#define REPORT_TEXT_SUMMARY_H

#include <stdarg.h>
#include <stdio.h>

#include "base/json.h"

void summary_of_result(FILE *out, const json_t *result, const char *folder);
void summary_of_campaign(FILE *out, const json_t *result, const char *folder);
void summary_of_plan(FILE *out, const json_t *plan);

/* Writes `text` from column `indent`, where the caller has left off, folded to fit a terminal. */
void summary_fold(FILE *out, int indent, const char *text);

/* A labelled paragraph, made printable and folded. */
void summary_row(FILE *out, const char *label, const char *format, ...) PRINTF_LIKE(3);
void summary_vrow(FILE *out, const char *label, const char *format, va_list args)
    __attribute__((format(printf, 3, 0)));

#endif
