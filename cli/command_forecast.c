#include "cli/command.h"

const struct option_table forecast_options = {NULL, 0};

int command_forecast(const struct arguments *arguments) {
  (void)arguments;
  return CODE_SYSTEM;
}
