/* The summary of a forecast: goodput by recovery policy and by checkpoint interval, and the
 * assumptions behind it. */
#include <math.h>

#include "base/units.h"
#include "report/text/summary.h"
#include "report/text/table.h"

enum { CURVE_ROWS = 9, ASSUMPTION_COLUMNS = 36 };

/* `simulated_key` leads to the simulation's result at the nearest feasible interval. */
static void show_interval(FILE *out, const json_t *forecast, const char *name, const char *key,
                          const char *simulated_key) {
  const json_t *simulated = json_at(forecast, simulated_key);
  double interval_s = json_figure_at(forecast, key);
  struct phrase text = phrase_from_json(simulated, "goodput {goodput:.2%}");
  if (json_figure_at(simulated, "interval_s") > 1.01 * interval_s)
    phrase_append_json(&text, simulated,
                       " at {interval_s:time}, the nearest that step and write times allow");
  fprintf(out, "  %-18s %9s  %s\n", name, show_seconds(interval_s).text, text.text);
}

static void add_policy(struct table *table, const char *name, const json_t *estimate) {
  static const char *const rungs[] = {"relaunch", "rollback", "rebuild", "replace", NULL};
  /* The uncertainty of the failure rate, where it is known, dwarfs the sampling error. */
  double low = fmin(json_figure_at(estimate, "low"), json_figure_at(estimate, "rate_low"));
  double high = fmax(json_figure_at(estimate, "high"), json_figure_at(estimate, "rate_high"));
  double downtime = 0;
  for (const char *const *rung = rungs; *rung; rung++)
    downtime += json_figure_at(json_at(estimate, "lost"), *rung);
  struct phrase row =
      phrase_format("%s\t{interval_s:time}\t{goodput:.2%%}\t%.2f%% to %.2f%%\t"
                    "{lost.checkpoints:.2%%}\t{lost.redone:.2%%}\t%.2f%%\t{lost.redundancy:.2%%}",
                    name, 100 * low, 100 * high, 100 * downtime);
  table_add_row(table, estimate, row.text);
}

/* `which` is the key of an estimate in each policy: "best" or "fixed". */
static void show_policies(FILE *out, json_t *policies, const char *which, const char *interval) {
  const json_t *first = json_at(json_at(policies, "relaunch"), which);
  struct table table = {0};
  const char *name = NULL;
  json_t *policy = NULL;
  if (!json_is_object(first))
    return;
  fprintf(out, "\nGoodput and time lost, by recovery policy, at %s checkpoint interval:\n",
          interval);
  table_add_row(
      &table, NULL,
      "policy\tinterval\tgoodput\t95% CI\tcheckpointing\tredone work\tdowntime\tredundancy");
  json_object_foreach(policies, name, policy) {
    add_policy(&table, name, json_at(policy, which));
  }
  table_print(&table, out, 1);
  fprintf(out, "  The confidence interval covers %s.\n",
          json_is_number(json_at(first, "rate_low")) ? "the uncertainty of the failure rate"
                                                     : "sampling error only");
}

static void show_recoveries(FILE *out, json_t *forecast) {
  const char *name = NULL;
  json_t *value = NULL;
  fputs("\nHow each policy recovers from each kind of failure:\n", out);
  json_object_foreach(json_at(forecast, "policies"), name, value) {
    const char *harm = NULL;
    json_t *rung = NULL;
    struct phrase text = {""};
    json_object_foreach(json_at(value, "rungs"), harm, rung) {
      phrase_append_item(&text, "%s: %s", wording_explain(WORDING_FAILURE, harm),
                         json_string_value(rung));
    }
    summary_row(out, name, "%s", text.text);
  }
  json_object_foreach(json_at(forecast, "left_out"), name, value) {
    summary_row(out, name, "left out: %s", json_string_value(value));
  }
}

static void show_curves(FILE *out, json_t *policies) {
  const json_t *first = json_at(policies, "relaunch.curve");
  size_t stride = (json_array_size(first) + CURVE_ROWS - 1) / CURVE_ROWS;
  struct table table = {0};
  const char *name = NULL;
  json_t *policy = NULL;
  table_add_row(&table, NULL, "interval");
  for (size_t i = 0; i < json_array_size(first); i += stride) {
    table_add_row(&table, json_array_get(first, i), "{interval_s:time}");
    json_object_foreach(policies, name, policy) {
      const json_t *point = json_array_get(json_at(policy, "curve"), i);
      table_add_cell(&table, name, phrase_from_json(point, "{goodput:.2%}").text);
    }
  }
  fputs("\nGoodput by checkpoint interval:\n", out);
  table_print(&table, out, 0);
}

static struct phrase assumed_value(const json_t *assumption) {
  const json_t *value = json_at(assumption, "value");
  if (json_text_at(assumption, "unit")[0])
    return phrase_from_json(assumption, "{value:time}");
  if (json_is_number(value))
    return phrase_from_json(assumption, json_is_integer(value) ? "{value:count}" : "{value:.2%}");
  if (json_is_boolean(value))
    return phrase_format("%s", json_is_true(value) ? "on" : "off");
  if (json_is_string(value))
    return phrase_format("%.47s", basename(phrase_from_json(assumption, "{value}").text));
  return phrase_format("unlimited");
}

static void show_assumptions(FILE *out, json_t *forecast) {
  const char *key = NULL;
  json_t *value = NULL;
  struct phrase harms = {""};
  fputs("\nAssumptions:\n", out);
  json_object_foreach(json_at(forecast, "assumptions"), key, value) {
    fprintf(out, "  %-21s %-11s ", key, assumed_value(value).text);
    summary_fold(out, ASSUMPTION_COLUMNS,
                 phrase_from_json(value, "{origin} ([{source}|default])").text);
  }
  fputs("  Failures come one at a time, at random, and are noticed at once.\n", out);
  json_object_foreach(json_at(forecast, "harms"), key, value) {
    phrase_append_item(&harms, "%s %.2f%%", wording_explain(WORDING_FAILURE, key),
                       100 * json_number_value(value));
  }
  if (harms.text[0])
    fprintf(out, "  By kind: %s.\n", harms.text);
}

void summary_of_forecast(FILE *out, json_t *forecast) {
  json_t *policies = json_at(forecast, "policies");
  const json_t *warnings = json_at(forecast, "warnings");
  struct phrase text = phrase_from_json(
      forecast, "{label}\n\nThe job fails every {mtbf_s:time}[ on {gpus:count} GPU{gpus:s}]");
  fprintf(out, "%s. Checkpoint interval, if every failure needs a relaunch:\n", text.text);
  show_interval(out, forecast, "best in simulation", "best_interval_s", "policies.relaunch.best");
  show_interval(out, forecast, "Young's formula", "young_s", "at_young");
  show_interval(out, forecast, "Daly's formula", "daly_s", "at_daly");
  show_policies(out, policies, "best", "each policy's best");
  show_policies(out, policies, "fixed", "the given");
  show_recoveries(out, forecast);
  show_curves(out, policies);
  show_assumptions(out, forecast);
  for (size_t i = 0; i < json_array_size(warnings); i++) {
    fputs(i ? "warning: " : "\nwarning: ", out);
    summary_fold(out, sizeof "warning: " - 1, json_string_value(json_array_get(warnings, i)));
  }
}
