#include "report/export/address_trace.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"

/* DRAMsim3 wants the cycle at which each burst is offered. They come as fast as DDR4 carries them.
 */
enum { BURST_CYCLES = 4, LINE_BYTES = 64 };

typedef int line_writer(char *out, uint64_t address, bool store, uint64_t index);

static int for_dramsim3(char *out, uint64_t address, bool store, uint64_t index) {
  return snprintf(out, LINE_BYTES, "0x%" PRIX64 " %s %" PRIu64 "\n", address,
                  store ? "WRITE" : "READ", index * BURST_CYCLES);
}

static int for_ramulator2(char *out, uint64_t address, bool store, uint64_t index) {
  (void)index;
  return snprintf(out, LINE_BYTES, "%s 0x%" PRIX64 "\n", store ? "ST" : "LD", address);
}

static bool write_trace(const char *name, line_writer *write_line, const struct bus *bus,
                        struct comm *comm, struct error *error) {
  char text[1024 * LINE_BYTES];
  struct file_draft draft;
  size_t length = 0;
  if (!file_draft_open(&draft, name, error))
    return false;
  draft.hasty = true;
  bool ok = true;
  for (uint64_t i = 0; ok && i < bus->recorded; i++) {
    length += (size_t)write_line(text + length, bus->window[i] & ~(uint64_t)BUS_STORE,
                                 bus->window[i] & BUS_STORE, i);
    if (length + LINE_BYTES > sizeof text || i + 1 == bus->recorded) {
      ok = file_write(draft.fd, name, text, length, error);
      length = 0;
      comm_beat(comm);
    }
  }
  return file_draft_publish(&draft, ok, error);
}

bool addresses_write(const char *folder, int rank, const struct bus *bus, struct comm *comm,
                     struct error *error) {
  char names[2][48];
  text_format(names[0], sizeof names[0], ADDRESSES_PREFIX "%d.dramsim3", rank);
  text_format(names[1], sizeof names[1], ADDRESSES_PREFIX "%d.ramulator2", rank);
  return write_trace(path_join(folder, names[0]).text, for_dramsim3, bus, comm, error) &&
         write_trace(path_join(folder, names[1]).text, for_ramulator2, bus, comm, error);
}
