/* Turns the counts of a lifetime's trials into probabilities and rates, with their intervals. */
#include <inttypes.h>
#include <math.h>

#include "base/clock.h"
#include "base/statistics.h"
#include "tools/lifetime/lifetime_result.h"

/* With fewer failures than this, the interval is wider than a fifth of the mean each way. */
enum { ENOUGH_FAILURES = 100 };

static json_t *estimate(uint64_t count, double mean, struct interval interval) {
  return json_pack("{so so so so}", "mean", json_figure(mean), "low", json_figure(interval.low),
                   "high", json_figure(interval.high), "count", json_count(count));
}

static json_t *probability(uint64_t count, uint64_t trials) {
  return estimate(count, (double)count / (double)trials, wilson_interval(count, trials));
}

/* The events that one memory has in this many hours. */
static json_t *rate(const struct lifetime_settings *settings, uint64_t count, double hours) {
  double scale = hours / lifetime_hours(settings) / (double)settings->trials;
  struct interval of_count = poisson_interval(count);
  return estimate(count, (double)count * scale,
                  (struct interval){of_count.low * scale, of_count.high * scale});
}

/* The probabilities of a first failure in the first `years` years. */
static json_t *failures_within(const struct lifetime_counts *counts, int years, uint64_t trials) {
  uint64_t due = 0;
  uint64_t sdc = 0;
  for (int year = 0; year < years; year++) {
    due += counts->first_failures[year][CLASS_DUE];
    sdc += counts->first_failures[year][CLASS_SDC];
  }
  return json_pack("{so so so}", "due", probability(due, trials), "sdc", probability(sdc, trials),
                   "due_or_sdc", probability(due + sdc, trials));
}

static void put_probabilities(json_t *result, const struct lifetime_settings *settings,
                              const struct lifetime_counts *counts) {
  int years = (int)ceil(settings->years);
  json_t *by_year = json_array();
  json_put(result, "probability.any_fault", probability(counts->with_fault, settings->trials));
  json_object_update_new(json_at(result, "probability"),
                         failures_within(counts, years, settings->trials));
  for (int year = 1; year <= years; year++) {
    json_t *point = json_pack("{so}", "years", json_figure(fmin(year, settings->years)));
    json_object_update_new(point, failures_within(counts, year, settings->trials));
    json_array_append_new(by_year, point);
  }
  json_put(result, "by_year", by_year);
}

static json_t *describe_rates(const struct lifetime_settings *settings,
                              const struct lifetime_counts *counts, double hours) {
  uint64_t due = counts->failures[CLASS_DUE];
  uint64_t sdc = counts->failures[CLASS_SDC];
  return json_pack("{so so so so so}", "any_fault", rate(settings, counts->faults, hours), "due",
                   rate(settings, due, hours), "sdc", rate(settings, sdc, hours), "due_or_sdc",
                   rate(settings, due + sdc, hours), "interruptions",
                   rate(settings, counts->interruptions, hours));
}

/* Commonest first. */
static json_t *describe_causes(const struct lifetime_counts *counts) {
  double failures = (double)(counts->failures[CLASS_DUE] + counts->failures[CLASS_SDC]);
  json_t *causes = json_array();
  for (int kind = 0; kind < FAULT_KINDS; kind++) {
    for (int earlier = 0; earlier <= FAULT_KINDS; earlier++) {
      uint64_t count = counts->causes[kind][earlier];
      size_t at = 0;
      if (count == 0)
        continue;
      while (json_count_at(json_array_get(causes, at), "count") >= count)
        at++;
      json_array_insert_new(causes, at,
                            json_pack("{ss so so so}", "kind", fault_kind_names[kind], "met",
                                      json_text(fault_kind_names[earlier]), "count",
                                      json_count(count), "share",
                                      json_figure((double)count / failures)));
    }
  }
  return causes;
}

static void put_settings(json_t *result, const struct lifetime_settings *settings) {
  const struct dram *dram = &settings->dram;
  bool retires = settings->retire > 0;
  json_put(result, "table.name", json_text(settings->table_name.text));
  json_put(result, "table.source", json_text(settings->table.source));
  json_put(result, "table.fit_per_device", json_figure(settings->table.total));
  json_put(result, "years", json_figure(settings->years));
  json_put(result, "devices", json_integer(settings->devices));
  json_put(result, "fleet", json_count(settings->fleet));
  json_put(result, "trials", json_count(settings->trials));
  json_put(result, "seed", json_total(settings->seed));
  json_put(result, "memory.ecc", json_text(code_names[code_index(dram->code)]));
  json_put(result, "memory.scrub_s",
           json_figure(settings->scrub_ns ? clock_seconds(settings->scrub_ns) : NAN));
  json_put(result, "memory.retire", retires ? json_count(settings->retire) : json_null());
  json_put(result, "memory.spare_frames",
           retires ? json_count(settings->spare_frames) : json_null());
  json_put(result, "read_every_s",
           json_figure(retires ? clock_seconds(settings->read_every_ns) : NAN));
  json_put(result, "dram.preset", json_text(dram_preset_names[settings->dram_preset]));
  json_put(result, "dram.chip_width", json_count(dram->shape.chip_width));
  json_put(result, "dram.ranks", json_count(dram->shape.ranks));
  json_put(result, "dram.banks", json_count(dram->shape.banks));
  json_put(result, "dram.rows", json_count(dram->shape.rows));
  json_put(result, "dram.columns", json_count(dram->shape.columns));
  json_put(result, "dram.chips_per_rank", json_count(dram->chips));
}

json_t *lifetime_describe(const struct lifetime_settings *settings,
                          const struct lifetime_counts *counts, json_t *warnings) {
  double fleet_day_h = (double)settings->fleet * HOURS_PER_DAY;
  uint64_t failures = counts->failures[CLASS_DUE] + counts->failures[CLASS_SDC];
  json_t *result = json_pack("{ss ss ss}", "kind", LIFETIME_KIND, "label",
                             "Lifetimes: simulated from a table of fault rates, not measured.",
                             "version", TRAINMEM_VERSION);
  put_settings(result, settings);
  put_probabilities(result, settings, counts);
  json_put(result, "fit", describe_rates(settings, counts, 1e9));
  json_put(result, "fleet_per_year", describe_rates(settings, counts, fleet_day_h * DAYS_PER_YEAR));
  json_put(result, "interruptions_per_day", rate(settings, counts->interruptions, fleet_day_h));
  json_put(result, "causes", describe_causes(counts));
  if (failures < ENOUGH_FAILURES)
    json_array_append_new(warnings,
                          json_sprintf("the trials had %" PRIu64 " failure%s, too few for "
                                       "a close estimate; raise --trials",
                                       failures, failures == 1 ? "" : "s"));
  json_put(result, "warnings", json_incref(warnings));
  return result;
}
