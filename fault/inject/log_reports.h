/* The reports of errors in a log, each with its host and time. */
#ifndef FAULT_INJECT_LOG_REPORTS_H
#define FAULT_INJECT_LOG_REPORTS_H

#include <stddef.h>

#include "fault/inject/log_formats.h"

struct log_report {
  enum line_role role; /* LINE_REPORT, LINE_REMARK or LINE_UNUSED */
  enum reporter reporter;
  struct log_facts facts;
  uint64_t host;      /* a hash of its name; 0 in a log that names none */
  double seconds;     /* NaN in a log without times */
  uint64_t line;      /* its first */
  uint64_t text_hash; /* of that line */
  uint32_t boot;
  uint32_t line_count;
  uint32_t copy; /* above 0 for the repeats that syslog folds into one line */

  /* log_merge() sets these. The report that stands for an error has the facts of all of them. */
  uint32_t reporters; /* a bit for each that told of its error */
  size_t first;       /* the report that stands for its error, while they are being merged */
  bool is_duplicate;
};

struct log_reports {
  struct log_report *items; /* in the order of the file */
  size_t count;
  uint64_t lines;
};

/* No line makes it fail. The caller frees `items` either way. */
bool log_reports_read(struct log_reports *reports, const char *name, struct error *error);

/* Whether two reports are close enough, on one host, to be of one error. */
bool log_reports_are_near(const struct log_report *a, const struct log_report *b);

#endif
