/* A run's result in Prometheus's text format, for node_exporter's textfile collector. */
#ifndef REPORT_EXPORT_PROMETHEUS_H
#define REPORT_EXPORT_PROMETHEUS_H

#include "base/json.h"

/* Replaces the file atomically. Every sample has the label run="`run`". What is null is left out.
 */
bool metrics_publish(const char *name, const json_t *result, const char *run, bool hasty,
                     struct error *error);

#endif
