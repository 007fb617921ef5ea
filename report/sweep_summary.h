/* A sweep's table for a terminal, made from its JSON alone, so `status` shows what `sweep` did. */
#ifndef REPORT_SWEEP_SUMMARY_H
#define REPORT_SWEEP_SUMMARY_H

#include <stdio.h>

#include "base/json.h"

void sweep_summary(FILE *out, const json_t *sweep, const char *folder);

#endif
