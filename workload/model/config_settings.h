/* Reads the settings in an architecture's row from a config into a shape. */
#pragma once

#include "workload/model/config_reader.h"

/* The shape's layers, hidden size and heads must have been read. */
void config_read_settings(struct config_reader *reader);
