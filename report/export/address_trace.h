/* A window of a rank's addresses, as trace files for DRAMsim3 and Ramulator 2. */
#ifndef REPORT_EXPORT_ADDRESS_TRACE_H
#define REPORT_EXPORT_ADDRESS_TRACE_H

#include "comm/comm.h"
#include "memory/dram/bus_monitor.h"

#define ADDRESSES_PREFIX "addresses."

/* Heartbeats go on meanwhile. */
bool addresses_write(const char *folder, int rank, const struct bus *bus, struct comm *comm,
                     struct error *error);

#endif
