/* The `trainmem report` command: an HTML page for a folder that holds a run, a campaign, a sweep or
 * a probe. */
#pragma once

#include "base/json_util.h"

/* Writes FOLDER/report.html, and trace.json if the run should have one. Unless `export_to` is "",
 * it also writes each figure there as SVG and CSV. It writes nothing if any of these would replace
 * a file that it did not write itself. `*written` is set to {kind, status, report, trace, figures:
 * [{name, svg, csv}], warnings}, or to NULL on failure. */
bool report_write(const char *folder, const char *export_to, json_t **written, struct error *error);
