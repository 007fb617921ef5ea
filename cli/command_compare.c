#include "cli/command.h"

int command_compare(const struct arguments *arguments) {
  (void)arguments;
  return CODE_SYSTEM;
}
