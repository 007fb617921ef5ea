#include "report/text/summary_forecast.h"

#include <math.h>

#include "base/text.h"
#include "base/units.h"
#include "report/text/summary.h"

enum { CURVE_ROWS = 9, POLICY_COLUMNS = 12, ASSUMPTION_COLUMNS = 36 };

static struct shown percent(double share) {
  struct shown shown;
  text_format(shown.text, sizeof shown.text, "%.2f%%", 100 * share);
  return shown;
}

static struct shown percent_at(const json_t *root, const char *path) {
  return percent(json_figure_at(root, path));
}

static struct shown time_at(const json_t *root, const char *path) {
  return show_seconds(json_figure_at(root, path));
}

static void show_formula(FILE *out, const char *name, double interval_s, const json_t *point) {
  fprintf(out, "  %-14s %9s  goodput %s", name, show_seconds(interval_s).text,
          percent_at(point, "goodput").text);
  if (json_figure_at(point, "interval_s") > 1.01 * interval_s)
    fprintf(out, " at %s, the next that steps and writes allow", time_at(point, "interval_s").text);
  fputc('\n', out);
}

static void show_opening(FILE *out, const json_t *forecast) {
  uint64_t gpus = json_count_at(forecast, "gpus");
  fprintf(out, "%s\n\nThe job fails every %s", json_text_at(forecast, "label"),
          time_at(forecast, "mtbf_s").text);
  if (gpus)
    fprintf(out, " on %s GPU%s", show_count(gpus).text, gpus == 1 ? "" : "s");
  fputs(". With plain checkpoint and relaunch:\n", out);
  show_formula(out, "best interval", json_figure_at(forecast, "best_interval_s"),
               json_at(forecast, "policies.relaunch.best"));
  show_formula(out, "Young's", json_figure_at(forecast, "young_s"), json_at(forecast, "at_young"));
  show_formula(out, "Daly's", json_figure_at(forecast, "daly_s"), json_at(forecast, "at_daly"));
}

static void show_prospect(FILE *out, const char *name, const json_t *prospect) {
  static const char *const rungs[] = {"lost.relaunch", "lost.rollback", "lost.rebuild",
                                      "lost.replace", NULL};
  /* The doubt in the rate, where it is known, dwarfs that of the sample. */
  double low = fmin(json_figure_at(prospect, "low"), json_figure_at(prospect, "rate_low"));
  double high = fmax(json_figure_at(prospect, "high"), json_figure_at(prospect, "rate_high"));
  double outages = 0;
  for (const char *const *rung = rungs; *rung; rung++)
    outages += json_figure_at(prospect, *rung);
  fprintf(out, "  %-9s %9s %8s  %6.2f to %6.2f %12s %8s %8s %11s\n", name,
          time_at(prospect, "interval_s").text, percent_at(prospect, "goodput").text, 100 * low,
          100 * high, percent_at(prospect, "lost.checkpoints").text,
          percent_at(prospect, "lost.redone").text, percent(outages).text,
          percent_at(prospect, "lost.redundancy").text);
}

static void show_prospects(FILE *out, json_t *policies, const char *which, const char *title) {
  const json_t *first = json_at(json_at(policies, "relaunch"), which);
  const char *name = NULL;
  json_t *policy = NULL;
  if (!json_is_object(first))
    return;
  fprintf(out, "\n%-49slost to\n  %-9s %9s %8s  %16s %12s %8s %8s %11s\n", title, "policy",
          "interval", "goodput",
          json_is_number(json_at(first, "rate_low")) ? "95%, by rate" : "95%, by sample",
          "checkpoints", "redone", "outages", "redundancy");
  json_object_foreach(policies, name, policy) {
    show_prospect(out, name, json_at(policy, which));
  }
}

static void show_answers(FILE *out, json_t *forecast) {
  const char *name = NULL;
  json_t *value = NULL;
  fputs("\nWhat meets each harm:\n", out);
  json_object_foreach(json_at(forecast, "policies"), name, value) {
    const char *harm = NULL;
    json_t *rung = NULL;
    char text[256] = "";
    json_object_foreach(json_at(value, "rungs"), harm, rung) {
      text_append(text, sizeof text, "%s%s: %s", text[0] ? ", " : "", harm,
                  json_string_value(rung));
    }
    fprintf(out, "  %-*s%s\n", POLICY_COLUMNS - 2, name, text);
  }
  json_object_foreach(json_at(forecast, "left_out"), name, value) {
    fprintf(out, "  %-*sleft out: %s\n", POLICY_COLUMNS - 2, name, json_string_value(value));
  }
}

static void show_curves(FILE *out, json_t *policies) {
  const json_t *first = json_at(policies, "relaunch.curve");
  size_t stride = (json_array_size(first) + CURVE_ROWS - 1) / CURVE_ROWS;
  const char *name = NULL;
  json_t *policy = NULL;
  fprintf(out, "\nGoodput by interval:\n  %9s", "interval");
  json_object_foreach(policies, name, policy) {
    fprintf(out, " %9s", name);
  }
  for (size_t i = 0; i < json_array_size(first); i += stride) {
    fprintf(out, "\n  %9s", time_at(json_array_get(first, i), "interval_s").text);
    json_object_foreach(policies, name, policy) {
      fprintf(out, " %9s", percent_at(json_array_get(json_at(policy, "curve"), i), "goodput").text);
    }
  }
  fputc('\n', out);
}

static struct shown show_value(const json_t *assumption) {
  const json_t *value = json_at(assumption, "value");
  struct shown shown = {"unlimited"};
  if (json_text_at(assumption, "unit")[0])
    return time_at(assumption, "value");
  if (json_is_integer(value))
    return show_count(json_count_at(assumption, "value"));
  if (json_is_real(value))
    return percent_at(assumption, "value");
  if (json_is_boolean(value))
    text_format(shown.text, sizeof shown.text, "%s", json_is_true(value) ? "on" : "off");
  if (json_is_string(value)) {
    const char *slash = strrchr(json_string_value(value), '/');
    text_format(shown.text, sizeof shown.text, "%s", slash ? slash + 1 : json_string_value(value));
    text_make_printable(shown.text);
  }
  return shown;
}

static void show_assumptions(FILE *out, json_t *forecast) {
  const char *key = NULL;
  json_t *value = NULL;
  char text[768] = "";
  fputs("\nAssumptions:\n", out);
  json_object_foreach(json_at(forecast, "assumptions"), key, value) {
    const char *source = json_text_at(value, "source");
    text_format(text, sizeof text, "%s (%s)", json_text_at(value, "origin"),
                source[0] ? source : "default");
    text_make_printable(text);
    fprintf(out, "  %-21s %-11s ", key, show_value(value).text);
    summary_fold(out, ASSUMPTION_COLUMNS, text);
  }
  text_format(text, sizeof text,
              "Failures come one at a time, at random, and are noticed at once.");
  json_object_foreach(json_at(forecast, "harms"), key, value) {
    text_append(text, sizeof text, "%s %s %s", text_ends_with(text, ".") ? " They harm" : ",", key,
                percent(json_number_value(value)).text);
  }
  text_append(text, sizeof text, "%s", text_ends_with(text, ".") ? "" : ".");
  fputs("  ", out);
  summary_fold(out, 2, text);
}

void forecast_show(FILE *out, json_t *forecast) {
  json_t *policies = json_at(forecast, "policies");
  const json_t *warnings = json_at(forecast, "warnings");
  show_opening(out, forecast);
  show_prospects(out, policies, "best", "At each policy's best interval:");
  show_prospects(out, policies, "fixed", "At the given interval:");
  show_answers(out, forecast);
  show_curves(out, policies);
  show_assumptions(out, forecast);
  for (size_t i = 0; i < json_array_size(warnings); i++) {
    fputs(i ? "warning: " : "\nwarning: ", out);
    summary_fold(out, sizeof "warning: " - 1, json_string_value(json_array_get(warnings, i)));
  }
}
