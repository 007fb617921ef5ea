/* A sweep's table for a terminal, made from its JSON alone, so `status` shows what `sweep` did. */
#ifndef REPORT_TEXT_SUMMARY_SWEEP_H
#define REPORT_TEXT_SUMMARY_SWEEP_H

#include <stdio.h>

#include "base/json.h"

void sweep_summary(FILE *out, const json_t *sweep, const char *folder);

#endif
