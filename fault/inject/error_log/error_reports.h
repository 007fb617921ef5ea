/* Reads the error reports in a log, each with its host and time. */
#pragma once

#include "fault/inject/error_log/message_patterns.h"

struct error_report {
  enum line_role role; /* LINE_REPORT, LINE_CONTEXT or LINE_UNUSED */
  enum reporter reporter;
  struct error_details details;
  uint64_t host;      /* a hash of its name; 0 in a log that names none */
  double seconds;     /* NaN in a log without times */
  uint64_t line;      /* the number of its first line */
  uint64_t text_hash; /* of that line */
  uint32_t boot;
  uint32_t line_count;
  uint32_t copy; /* above 0 for the repeats that syslog folds into one line */

  /* error_reports_merge_duplicates() sets these, and gives the first report of an error the details
   * from all its duplicates. */
  uint32_t reporters; /* a bit for each reporter of this error */
  size_t first;       /* the index of the error's first report, during the merge */
  bool is_duplicate;
};

struct error_reports {
  struct error_report *items; /* in the order of the file */
  size_t count;
  uint64_t lines;
};

/* Lines that cannot be understood are never an error. The caller frees `items` even after a
 * failure. */
bool error_reports_read(struct error_reports *reports, const char *name, struct error *error);

/* Whether two reports are from one host and close enough in time to be of one error. */
bool error_reports_are_near(const struct error_report *a, const struct error_report *b);

/* Afterwards each error has exactly one LINE_REPORT that is not marked as a duplicate. Lines that
 * give no fault and accompany no report become LINE_UNUSED. The order of the reports is
 * unchanged. */
void error_reports_merge_duplicates(struct error_reports *reports);
