/* The passes of PyTorch or Megatron: chooses the framework's recipe and the sizes for each of a
 * layer's operations, and has workload/access/autograd.h run them. */
#pragma once

#include "workload/access/access_builder.h"

void framework_list_passes(struct access_builder *builder);
