/* The probes' results as tables for a terminal, made from their JSON alone. */
#ifndef REPORT_TEXT_SUMMARY_PROBE_H
#define REPORT_TEXT_SUMMARY_PROBE_H

#include <stdio.h>

#include "base/json.h"

void probes_show_bandwidth(FILE *out, const json_t *result);
void probes_show_latency(FILE *out, const json_t *result);
void probes_show_loaded(FILE *out, const json_t *result);
void probes_show_comm(FILE *out, const json_t *result);
void probes_show_gpu(FILE *out, const json_t *result);

#endif
