/* Builds and reads sweep.json. It has a row for each combination of values, which lists that
 * combination's runs and summarises them. A sweep resumes from this file alone, and all its tables
 * are made from it. */
#pragma once

#include "base/json_util.h"
#include "report/folder/file_names.h"
#include "report/text/quantity.h"

enum { SWEEP_SCHEMA = 1 };

/* A figure that a sweep keeps of each run. */
struct sweep_figure {
  const char *name;
  const char *source; /* its path in result.json; if an object is there, its members are added up */
  const char *title;
  enum quantity quantity;
  enum basis basis;
};

/* The list starts with the main figures, step time and bandwidth, and ends with a NULL name. */
enum { SWEEP_MAIN_FIGURES = 2, SWEEP_FIGURE_COUNT = 12 };
extern const struct sweep_figure sweep_figures[SWEEP_FIGURE_COUNT + 1];

/* These return a row, and the list of its runs. They return NULL past the last row. */
json_t *sweep_row(const json_t *sweep, size_t index);
json_t *sweep_runs(const json_t *sweep, size_t index);

/* Returns what a row keeps of a run's result. `folder` is NULL if the run wrote nothing. */
json_t *sweep_run_of(const json_t *result, const char *folder);

/* Sets a row's status, digest and figures from its runs. */
void sweep_summarise_row(json_t *row);

size_t sweep_count_runs(const json_t *sweep);

enum sweep_message { SWEEP_ERRORS, SWEEP_SUSPICIONS, SWEEP_WARNINGS };

/* Returns a new object that maps each distinct message of one kind to the numbers of the rows that
 * have it, counted from 1. A row's warnings are those of its first run. */
json_t *sweep_collect_messages(const json_t *sweep, enum sweep_message kind);

/* Reads sweep.json in `folder`, and checks its schema and its rows. */
bool sweep_read(const char *folder, json_t **sweep, struct error *error);

/* Replaces sweep.csv, which has a line for each row, and runs.csv, which has one for each run. They
 * are not synced, since the same command can remake them. */
bool sweep_csv_publish(const char *folder, const json_t *sweep, struct error *error);
