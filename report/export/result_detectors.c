#include "report/export/result_detectors.h"

#include <math.h>

bool result_has_detector(const json_t *result, enum detector detector) {
  const json_t *setting = json_at(json_at(result, "scenario.detect"), detector_names[detector]);
  return json_is_true(setting) || json_number_value(setting) > 0;
}

static json_t *describe_detector(const struct run_stats *stats, enum detector detector) {
  long double spent_ns = stats->sums[COUNTER(detect.spent_ns) + detector];
  long double bare_ns = stats->sums[COUNTER(detect.bare_step_ns)];
  return json_pack("{so so}", "alarms", json_total(stats->sums[COUNTER(detect.alarms) + detector]),
                   "overhead", json_figure(bare_ns > 0 ? (double)(spent_ns / bare_ns) : NAN));
}

void result_set_detectors(json_t *result, const struct run_stats *stats) {
  json_t *section = json_object();
  bool any = false;
  for (enum detector detector = 0; detector < DETECTOR_COUNT; detector++) {
    bool shown =
        result_has_detector(result, detector) || stats->sums[COUNTER(detect.alarms) + detector] > 0;
    json_put(section, detector_names[detector],
             shown ? describe_detector(stats, detector) : json_null());
    any |= shown;
  }
  json_t *verdicts = json_object();
  for (enum rerun_verdict verdict = 0; verdict < VERDICT_COUNT; verdict++)
    json_put(verdicts, rerun_verdict_names[verdict],
             json_total(stats->sums[COUNTER(detect.verdicts) + verdict]));
  json_put(section, "replays", json_total(stats->sums[COUNTER(detect.replays)]));
  json_put(section, "verdicts", verdicts);
  json_put(section, "bad_ranks", json_deep_copy(stats->bad_ranks));
  json_put(result, "detect", any ? json_incref(section) : json_null());
  json_decref(section);
}
