/* What the summaries of a run, a campaign and a plan have in common. */
#ifndef REPORT_TEXT_SUMMARY_PARTS_H
#define REPORT_TEXT_SUMMARY_PARTS_H

#include "base/units.h"
#include "report/text/summary.h"

enum { LINE_BYTES = 1400 };

/* Each writes its rows, if `root` has anything for them. */
void summary_show_dates(FILE *out, const json_t *result);
void summary_show_job(FILE *out, const json_t *root);
void summary_show_tiers(FILE *out, const json_t *root);
void summary_show_sources(FILE *out, const json_t *root);
void summary_show_hosts(FILE *out, const json_t *root);
void summary_show_warnings(FILE *out, const json_t *root);

static inline const char *plural(uint64_t count) {
  return count == 1 ? "" : "s";
}

static inline struct shown size_at(const json_t *root, const char *path) {
  return show_size(json_count_at(root, path));
}

static inline struct shown seconds_at(const json_t *root, const char *path) {
  return show_seconds(json_figure_at(root, path));
}

#endif
