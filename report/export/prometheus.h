/* A run's result in Prometheus's text format, for node_exporter's textfile collector. */
#pragma once

#include "base/json_util.h"

/* Replaces metrics.prom in `folder` atomically. Every sample has the folder's absolute path as its
 * `run` label. Figures that are null are left out. */
bool prometheus_publish(const char *folder, const json_t *result, bool skip_sync,
                        struct error *error);
