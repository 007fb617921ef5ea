/* Builds a forecast's settings from its command line. */
#ifndef TOOLS_FORECAST_FORECAST_LOAD_H
#define TOOLS_FORECAST_FORECAST_LOAD_H

#include "run/scenario/arguments.h"
#include "tools/forecast/forecast_settings.h"

/* Applies the file, then key=value overrides, then flags. It then adds measured costs, works out
 * the failure rate, and refuses keys that would have no effect. */
bool forecast_settings_load(struct forecast_settings *settings, const struct arguments *arguments,
                            struct error *error);

#endif
