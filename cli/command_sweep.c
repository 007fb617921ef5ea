#include "cli/command.h"

int command_sweep(const struct arguments *arguments) {
  (void)arguments;
  return CODE_SYSTEM;
}
