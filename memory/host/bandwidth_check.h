/* Proof that a plain kernel did its work. The data is a function of position, and what must come of
 * it is worked out here without the kernels. */
#ifndef MEMORY_HOST_BANDWIDTH_CHECK_H
#define MEMORY_HOST_BANDWIDTH_CHECK_H

#include "base/error.h"
#include "base/keepalive.h"
#include "memory/host/bandwidth_kernels.h"

/* Fills the buffer of a flow that has not begun, and tells it what to expect. */
void plain_prepare(struct plain_flow *flow, struct keepalive keepalive);

/* Finishes the pass in hand, or makes the first. Fails unless every pass gave what was expected and
 * every word of the buffer is what it should be. */
bool plain_verify(struct plain_flow *flow, struct keepalive keepalive, struct error *error);

#endif
