/* The passes of the native framework, whose kernels are fused as far as they can be. Temporaries
 * stay in the processor's cache, so a pass accesses only weights, gradients, what is saved for the
 * backward pass, and the buffers of collectives. */
#pragma once

#include "workload/access/access_builder.h"

void native_list_passes(struct access_builder *builder);
