#include "report/export/address_trace.h"

#include <inttypes.h>

#include "base/files.h"
#include "report/export/dramsim3_trace.h"
#include "report/folder/file_names.h"
#include "report/text/phrase.h"

enum { BURSTS_PER_HEARTBEAT = 1024 };

enum simulator { DRAMSIM3, RAMULATOR2 };

static bool write_trace(const char *folder, int rank, enum simulator simulator,
                        const struct bus_monitor *bus, struct comm *comm, struct error *error) {
  struct phrase name = phrase_format(ADDRESSES_PREFIX "%d.%s", rank,
                                     simulator == DRAMSIM3 ? "dramsim3" : "ramulator2");
  struct atomic_file file;
  if (!atomic_file_open(&file, path_join(folder, name.text).text, true, error))
    return false;
  struct dramsim3_trace *dramsim3 = simulator == DRAMSIM3 ? dramsim3_trace_open(file.out) : NULL;
  for (uint64_t i = 0; i < bus->recorded && !ferror(file.out); i++) {
    uint64_t address = bus->window[i] & ~(uint64_t)BUS_STORE;
    bool store = bus->window[i] & BUS_STORE;
    if (simulator == RAMULATOR2)
      fprintf(file.out, "%s 0x%" PRIX64 "\n", store ? "ST" : "LD", address);
    else if (store)
      dramsim3_trace_store(dramsim3, address);
    else
      dramsim3_trace_load(dramsim3, address);
    if (i % BURSTS_PER_HEARTBEAT == 0)
      comm_heartbeat(comm);
  }
  if (simulator == DRAMSIM3)
    dramsim3_trace_close(dramsim3);
  return atomic_file_commit(&file, true, error);
}

bool address_trace_write(const char *folder, int rank, const struct bus_monitor *bus,
                         struct comm *comm, struct error *error) {
  return write_trace(folder, rank, DRAMSIM3, bus, comm, error) &&
         write_trace(folder, rank, RAMULATOR2, bus, comm, error);
}
