/* The report of a folder that holds a run, a campaign, a sweep or a probe. */
#ifndef REPORT_HTML_REPORT_H
#define REPORT_HTML_REPORT_H

#include "base/json.h"

/* Writes FOLDER/report.html, a run's trace if that is due, and unless `export_to` is "" the
 * figures.
 * `*written` gets {kind, status, report, trace, figures: [{name, svg, csv}], warnings}, or NULL. */
bool report_write(const char *folder, const char *export_to, json_t **written, struct error *error);

#endif
