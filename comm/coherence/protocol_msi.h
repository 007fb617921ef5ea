/* What the three MSI protocols share. A cache writes only a line that it holds Modified. A home
 * serves one request for a line at a time: it probes caches, waits for all of them, and answers. */
#ifndef COMM_COHERENCE_PROTOCOL_MSI_H
#define COMM_COHERENCE_PROTOCOL_MSI_H

#include "comm/coherence/protocol_queue.h"

struct msi_home {
  int (*probe)(struct coherence *node, const struct turn *turn); /* returns the answers due */
  void (*answer)(struct coherence *node, const struct turn *turn);
};

void msi_allocate_home(struct coherence *node, struct arena *arena);
void msi_request(struct coherence *node, const struct msi_home *home, const struct note *note);

/* A publish takes its turn as a request of type NOTE_INVALIDATE, which is probed for but gets no
 * answer. */
bool msi_publish(struct coherence *node, const struct msi_home *home, uint64_t line);

/* Takes the answer to a probe, and the line if it came too. */
void msi_probed(struct coherence *node, const struct msi_home *home, const struct note *note);

bool msi_write(struct coherence *node, uint64_t line, struct patch patch);

/* Makes the write that was waiting for this grant. Returns its errand, which has ended. */
struct errand msi_granted(struct coherence *node, const struct note *note);

/* An `evict` for a bus: a clean line just goes, and a modified one is sent off and goes too. Any
 * probe that misses it is answered behind it, so nobody can overlook it. */
bool msi_evict_to_bus(struct coherence *node, uint64_t line);

#endif
