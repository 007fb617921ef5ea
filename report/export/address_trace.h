/* Writes the addresses that a rank's bus monitor recorded as trace files for the DRAM simulators
 * DRAMsim3 and Ramulator 2. */
#pragma once

#include "comm/comm.h"
#include "memory/dram/bus_monitor.h"

/* Keeps sending heartbeats through `comm`, since a long trace takes a while to write. */
bool address_trace_write(const char *folder, int rank, const struct bus_monitor *bus,
                         struct comm *comm, struct error *error);
