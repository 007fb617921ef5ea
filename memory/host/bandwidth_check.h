/* Verifies that a bandwidth kernel really did its work. The input data is a function of position,
 * and the expected results are computed here without the kernels. */
#ifndef MEMORY_HOST_BANDWIDTH_CHECK_H
#define MEMORY_HOST_BANDWIDTH_CHECK_H

#include "base/error.h"
#include "base/keepalive.h"
#include "memory/host/bandwidth_kernels.h"

/* Fills the buffer of a loop that has not started, and sets the result that each pass must give. */
void plain_prepare(struct plain_flow *loop, struct keepalive keepalive);

/* Finishes the current pass, or makes a first one. Fails unless every pass gave what was expected
 * and every word of the buffer is what it should be. */
bool plain_verify(struct plain_flow *loop, struct keepalive keepalive, struct error *error);

#endif
