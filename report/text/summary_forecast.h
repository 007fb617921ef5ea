/* A forecast as text, made from its JSON alone. */
#ifndef REPORT_TEXT_SUMMARY_FORECAST_H
#define REPORT_TEXT_SUMMARY_FORECAST_H

#include <stdio.h>

#include "base/json.h"

void forecast_show(FILE *out, json_t *forecast);

#endif
