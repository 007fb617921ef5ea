/* The summary of a campaign: the share of its trials in each fault class, outcome and effect. */
#include <inttypes.h>

#include "report/export/campaign_trials.h"
#include "report/text/summary.h"
#include "report/text/table.h"

static void show_shares(FILE *out, const json_t *result, const struct trial_measure *measure) {
  uint64_t total = json_count_at(result, measure->total);
  struct phrase label = phrase_format("by %s", measure->field);
  const char *name = NULL;
  json_t *share = NULL;
  if (total == 0)
    return;
  /* Every class is shown, since the upper bound on a class that was never seen is a finding. */
  bool shows_zeros = measure->names == fault_class_names;
  json_object_foreach(json_at(result, measure->key), name, share) {
    uint64_t count = json_count_at(share, "count");
    if (count == 0 && !shows_zeros)
      continue;
    summary_row(out, label.text, "%-24s %7" PRIu64 " %6.1f%%  %s",
                wording_explain(WORDING_RUN, name), count, 100 * (double)count / (double)total,
                phrase_from_json(share, "({low:.1%} to {high:.1%})").text);
    label.text[0] = '\0';
  }
  if (total != json_count_at(result, "trials"))
    summary_json_row(out, "", result, "of the {injected} trials whose fault was injected");
}

static void show_drift(FILE *out, const json_t *drift) {
  static const char *const kinds[] = {"weights", "loss", NULL};
  if (json_count_at(drift, "trials") == 0)
    return;
  summary_json_row(out, "drift", drift,
                   "from the fault-free run, of the {trials} trial{trials:s} that changed the state"
                   "[, and of {seeds} other seed{seeds:s}]");
  for (const char *const *kind = kinds; *kind; kind++) {
    struct phrase figures = phrase_from_json(
        json_at(drift, *kind),
        "median [{trials.median:.2g}|infinite], at most "
        "[{trials.max:.2g}|infinite][; seeds {seeds.min:.2g} to "
        "{seeds.max:.2g}, and {beyond_seeds.count} trial{beyond_seeds.count:s} beyond that]");
    summary_row(out, "", "%s: %s", *kind, figures.text);
  }
}

static void show_detectors(FILE *out, json_t *detectors) {
  struct table table = {0};
  const char *name = NULL;
  json_t *row = NULL;
  if (!json_is_object(detectors))
    return;
  summary_json_row(out, "detectors", json_at(detectors, ANY_DETECTOR),
                   "coverage of the {coverage.of} faults that reached the arithmetic (for spike, "
                   "those after step 1), and false "
                   "alarms and overhead in {false_alarms.of} fault-free steps; detectors.csv has "
                   "every interval");
  table_add_row(&table, NULL,
                "detector\tcoverage\tof harmful\tsteps to it\tfalse alarms\toverhead");
  json_object_foreach(detectors, name, row) {
    if (text_find(detector_names, name) < 0 && strcmp(name, ANY_DETECTOR) != 0)
      continue; /* the name becomes part of a template */
    struct phrase template =
        phrase_format("%s\t%s", name,
                      "{coverage.mean:.1%} ({coverage.low:.1%} to {coverage.high:.1%})\t"
                      "{harmful_coverage.mean:.1%}\t{steps_to_detection.mean:.2f}\t"
                      "{false_alarms.count} (under {false_alarms.high:.1%})\t{overhead.mean:.1%}");
    table_add_row(&table, row, template.text);
  }
  table_print(&table, out, 1);
}

void summary_of_campaign(FILE *out, const json_t *result, const char *folder) {
  struct phrase problems = wording_host_problems(result);
  struct phrase heading =
      phrase_from_json(result, "{status}: {trials} of {trials_planned} trials of one fault each");
  if (problems.text[0])
    phrase_append(&heading, ", but %s", problems.text);
  fprintf(out, "%s\n", heading.text);
  summary_show_job(out, result);

  summary_show_fault_sources(out, result);
  summary_row(out, "results",
              "number of trials, their share, and its 95%% confidence interval (Wilson)");
  for (const struct trial_measure *measure = trial_measures; measure->key; measure++)
    show_shares(out, result, measure);
  show_drift(out, json_at(result, "drift"));
  show_detectors(out, json_at(result, "detectors"));
  summary_json_row(
      out, "ECC words", json_at(result, "words"),
      "{corrected} corrected, {detected} detected as uncorrectable, {silent} wrong but undetected");
  if (json_count_at(result, "unexplained"))
    summary_row(out, "suspect", "%s", wording_unexplained_trials(result).text);
  summary_show_hosts(out, result);
  summary_row(out, "real errors", "%s", wording_missing_edac(result).text);
  summary_show_warnings(out, result);
  summary_row(out, "output",
              "%s; outcomes.csv has the results by fault kind, region, bit, chip and site", folder);
}
