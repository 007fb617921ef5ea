/* Migrates the trials of a campaign that version 0.1 stored.
 *
 * That version judged a trial by its loss alone, and so passed some that left a NaN or an infinity
 * in the state. Counting its effects together with new ones would give a rate that is neither
 * version's, so the affected trials are run again and their lines replaced. */
#ifndef REPORT_EXPORT_TRIALS_MIGRATE_H
#define REPORT_EXPORT_TRIALS_MIGRATE_H

#include "report/export/trials.h"

/* Appends the numbers of the trials that must be run again to the array `numbers`. */
bool trials_list_outdated(const struct json_log *log, json_t *numbers, struct error *error);

/* Puts each of `lines`, which are in order, in the place of the log's line for the same trial. The
 * file is replaced atomically. The log is then opened again, and the trials counted again. */
bool trials_replace_lines(struct trials *trials, struct json_log *log, const json_t *lines,
                          struct error *error);

#endif
