/* `trainmem ecc`: puts error patterns through a code's decoder, and counts the outcomes. */
#ifndef TOOLS_ECC_ECC_COMMAND_H
#define TOOLS_ECC_ECC_COMMAND_H

#include "run/scenario/arguments.h"

/* Returns the exit code. */
int ecc_command(const struct arguments *arguments);

#endif
