/* A campaign's table of detectors: coverage and steps to detection from its trials, and false
 * alarms and overhead from its fault-free steps. Each has a 95% interval. */
#pragma once

#include "base/statistics.h"
#include "report/records/records.h"

/* The table has a row for each detector that is on, and then this one for all of them together. */
#define ANY_DETECTOR "any"
enum { DETECTOR_ROWS = DETECTOR_COUNT + 1 };

/* Adds a trial's line to an object of counts, which starts empty. */
void detections_count(json_t *counts, const json_t *line);

/* Returns the rows for those counts, or null if the result's scenario has no detector on. */
json_t *detections_describe(const json_t *counts, const json_t *result);

/* Start from zeroes. */
struct clean_steps {
  uint64_t count;
  uint64_t alarms[DETECTOR_ROWS];
  struct moments overhead[DETECTOR_ROWS];
};

/* `alarms` has a bit for each detector, and `costs` are those of the step alone. */
void clean_steps_add(struct clean_steps *clean, unsigned alarms,
                     const struct detector_counts *costs);

/* Adds `false_alarms` and `overhead` to each row. */
void clean_steps_describe(const struct clean_steps *clean, json_t *rows);

/* Writes detectors.csv, if the result has detectors. */
bool detections_write_table(const char *folder, const json_t *result, struct error *error);
