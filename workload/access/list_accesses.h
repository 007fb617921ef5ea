/* Makes a layer's access lists, in the way of the job's framework. */
#pragma once

#include "workload/access/layer_accesses.h"

void layer_accesses_build(struct layer_accesses *accesses, const struct access_options *options,
                          uint64_t layer);
void layer_accesses_free(struct layer_accesses *accesses);
