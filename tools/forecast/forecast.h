/* A forecast: each policy whose costs are known, over a range of checkpoint intervals. */
#ifndef TOOLS_FORECAST_FORECAST_H
#define TOOLS_FORECAST_FORECAST_H

#include "tools/forecast/forecast_load.h"

enum policy { POLICY_RELAUNCH, POLICY_ROLLBACK, POLICY_REBUILD, POLICY_REPLACE, POLICY_COUNT };
enum { CURVE_POINTS = 33 };

/* A policy is named for the rung that it adds to those before it. */
struct policy_row {
  enum rung rung;
  enum forecast_key cost;
};
extern const struct policy_row policy_rows[POLICY_COUNT];

struct prospect {
  struct simulated simulated;
  struct interval by_rate; /* goodput at the ends of the failure rate's 95% interval, or NaN */
};

struct policy_forecast {
  bool known;
  struct simulated_job job;
  double setback_mtbf_s; /* training between failures that cost the work since a checkpoint */
  struct prospect best, fixed;
  struct simulated curve[CURVE_POINTS];
};

struct forecast {
  double young_s, daly_s;
  struct simulated at_young, at_daly; /* under `relaunch` */
  struct policy_forecast policies[POLICY_COUNT];
  size_t curve_count; /* the policies' curves have the same intervals */
};

bool forecast_make(struct forecast *forecast, const struct forecast_settings *settings,
                   struct error *error);

/* What --json prints, and what the text is made from. */
json_t *forecast_describe(const struct forecast *forecast,
                          const struct forecast_settings *settings);

#endif
