/* Makes the config.json of a model that `real` has trained, for F32 weights saved beside it. */
#pragma once

#include "workload/model/shape.h"

/* `shape` was loaded from `source`, and may since have been resized or had its head untied. The
 * source's other settings are kept. Of a nested config, only the text model is described. */
bool config_write(const char *file, const struct shape *shape, const char *source,
                  struct error *error);
