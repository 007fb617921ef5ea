#include "cli/command.h"
#include "report/text/console.h"
#include "report/text/summary_forecast.h"
#include "tools/forecast/forecast.h"

int command_forecast(const struct arguments *arguments) {
  struct console console = arguments_console(arguments);
  struct forecast_settings settings;
  struct forecast forecast;
  struct error error;
  if (!forecast_settings_load(&settings, arguments, &error) ||
      !forecast_make(&forecast, &settings, &error))
    return console_error(&console, &error);
  json_t *object = forecast_describe(&forecast, &settings);
  if (console.json)
    console_json(object);
  else
    forecast_show(stdout, object);
  json_decref(object);
  return CODE_OK;
}
