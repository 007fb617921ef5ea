/* A sweep's two CSV tables, made from its JSON alone. */
#ifndef REPORT_EXPORT_SWEEP_CSV_H
#define REPORT_EXPORT_SWEEP_CSV_H

#include "base/json.h"

#define SWEEP_CSV "sweep.csv"
#define RUNS_CSV "runs.csv"

/* Replaces each atomically. */
bool sweep_csv_publish(const char *folder, const json_t *sweep, struct error *error);

#endif
