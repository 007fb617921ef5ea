/* A campaign's summary: the shares of its classes, outcomes and effects. */
#include <inttypes.h>

#include "report/export/trials.h"
#include "report/text/summary_parts.h"
#include "report/text/verdict_text.h"

static void show_verdict(FILE *out, const json_t *result) {
  struct complaint complaint = verdict_on_hosts(result);
  fprintf(out, "%.20s: %" PRIu64 " of %" PRIu64 " trials, with 95%% Wilson intervals",
          json_text_at(result, "status"), json_count_at(result, "trials"),
          json_count_at(result, "trials_planned"));
  if (complaint.text[0])
    fprintf(out, ", but %s", complaint.text);
  fputc('\n', out);
}

static void show_shares(FILE *out, const json_t *result, const struct trial_measure *measure) {
  uint64_t total = json_count_at(result, measure->total);
  const char *label = measure->key;
  const char *name = NULL;
  json_t *share = NULL;
  if (total == 0)
    return;
  /* Every class is shown, since the upper bound on one that was never seen is a finding. */
  bool shows_zeros = measure->names == fault_class_names;
  json_object_foreach(json_at(result, measure->key), name, share) {
    uint64_t count = json_count_at(share, "count");
    if (count == 0 && !shows_zeros)
      continue;
    summary_row(out, label, "%-17s %7" PRIu64 " %6.1f%%  (%.1f%% to %.1f%%)", name, count,
                100 * (double)count / (double)total, 100 * json_figure_at(share, "low"),
                100 * json_figure_at(share, "high"));
    label = "";
  }
  if (total != json_count_at(result, "trials"))
    summary_row(out, "", "of the %" PRIu64 " trials whose fault was injected", total);
}

void summary_of_campaign(FILE *out, const json_t *result, const char *folder) {
  show_verdict(out, result);
  summary_show_job(out, result);
  summary_show_dates(out, result);
  summary_show_sources(out, result);
  for (const struct trial_measure *measure = trial_measures; measure->key; measure++)
    show_shares(out, result, measure);
  summary_row(out, "words",
              "%" PRIu64 " corrected, %" PRIu64 " detected, %" PRIu64 " passed though wrong",
              json_count_at(result, "words.corrected"), json_count_at(result, "words.detected"),
              json_count_at(result, "words.silent"));
  if (json_count_at(result, "unexplained"))
    summary_row(out, "suspect",
                "%" PRIu64 " trials had errors or a digest that their fault does not explain",
                json_count_at(result, "unexplained"));
  summary_show_hosts(out, result);
  summary_show_warnings(out, result);
  summary_row(out, "output", "%s; outcomes.csv has them by kind, region, bit and chip", folder);
}
