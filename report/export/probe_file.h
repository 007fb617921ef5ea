/* FOLDER/probe.json, which never takes the place of anything. */
#ifndef REPORT_EXPORT_PROBE_FILE_H
#define REPORT_EXPORT_PROBE_FILE_H

#include "base/json.h"

/* Refuses a folder that it could not be saved in, and writes nothing. */
bool probe_file_check(const char *folder, struct error *error);

bool probe_file_save(const char *folder, const json_t *result, struct error *error);

#endif
