/* Copies a tokenizer, and the settings for generation, from the folder that a run began from. */
#pragma once

#include "base/json_util.h"

/* Looks beside the scenario's `weights`, and then beside its `model`. Appends the names of the
 * files that it copies to `names`, and copies none if neither folder has a tokenizer. */
bool tokenizer_files_copy(const json_t *scenario, const char *to, json_t *names,
                          struct error *error);
