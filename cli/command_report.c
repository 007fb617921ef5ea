#include "cli/command.h"

int command_report(const struct arguments *arguments) {
  (void)arguments;
  return CODE_SYSTEM;
}
