/* `trainmem forecast`: simulates a large job's goodput under each recovery policy whose costs are
 * known, over a range of checkpoint intervals, and finds the best interval of each. */
#pragma once

#include "tools/forecast/forecast_settings.h"

enum policy { POLICY_RELAUNCH, POLICY_ROLLBACK, POLICY_REBUILD, POLICY_REPLACE, POLICY_COUNT };
enum { CURVE_POINTS = 33 };

/* Each policy adds one rung of the recovery ladder to the policy before it, and is named for it. */
struct policy_row {
  enum rung rung;
  enum forecast_key cost;
};
extern const struct policy_row forecast_policies[POLICY_COUNT];

struct estimate {
  struct simulation_result result;
  struct interval by_rate; /* goodput at the ends of the failure rate's 95% interval, or NaN */
};

struct policy_forecast {
  bool known; /* false if its cost is unknown, and so it is left out */
  struct simulated_job job;
  struct estimate best, fixed; /* at the best interval, and at the `interval` key if given */
  struct simulation_result curve[CURVE_POINTS];
};

struct forecast {
  double young_s, daly_s; /* the checkpoint intervals of Young's and Daly's formulas */
  struct simulation_result at_young, at_daly; /* under `relaunch` */
  struct policy_forecast policies[POLICY_COUNT];
  size_t curve_count; /* the policies' curves have the same intervals */
};

void forecast_make(struct forecast *forecast, const struct forecast_settings *settings);

/* The object that --json prints. The text summary is made from it too. */
json_t *forecast_describe(const struct forecast *forecast,
                          const struct forecast_settings *settings);
