/* Takes a forecast's step, checkpoint and recovery costs from the results of real runs. */
#ifndef TOOLS_FORECAST_MEASURED_COSTS_H
#define TOOLS_FORECAST_MEASURED_COSTS_H

#include "tools/forecast/forecast_settings.h"

/* Fills in the costs that the user did not give, from the runs that `from` and `baseline` name. */
bool measured_costs_apply(struct forecast_settings *settings, struct error *error);

#endif
