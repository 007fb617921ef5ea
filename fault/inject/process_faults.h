/* The faults that strike this process. */
#ifndef FAULT_INJECT_PROCESS_FAULTS_H
#define FAULT_INJECT_PROCESS_FAULTS_H

#include "comm/comm.h"
#include "fault/inject/fault.h"

/* `kill` and `hang` do not return. A slow rank keeps polling, as one that is only busy would. */
void process_strike(const struct fault *fault, struct comm *comm);

#endif
