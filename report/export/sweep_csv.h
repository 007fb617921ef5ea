/* Writes a sweep's CSV tables from its JSON: sweep.csv has a line for each combination, and
 * runs.csv a line for each run. */
#ifndef REPORT_EXPORT_SWEEP_CSV_H
#define REPORT_EXPORT_SWEEP_CSV_H

#include "base/json.h"
#include "report/folder/file_names.h"

/* Replaces both files atomically. They are not synced, since the same command can remake them. */
bool sweep_csv_publish(const char *folder, const json_t *sweep, struct error *error);

#endif
