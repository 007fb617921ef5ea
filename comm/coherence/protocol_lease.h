/* What the two lease protocols (temporal coherence) share. A copy expires by itself when the
 * cache's clock reaches the end of its lease. So a home's entry for a line is only when its last
 * lease ends. */
#ifndef COMM_COHERENCE_PROTOCOL_LEASE_H
#define COMM_COHERENCE_PROTOCOL_LEASE_H

#include "comm/coherence/protocol.h"

struct lease {
  uint64_t line, end;
};

void lease_allocate(struct coherence *node, struct arena *arena);

/* Answers a read with a lease that starts at `clock`, and extends the line's entry to cover it. */
void lease_grant(struct coherence *node, const struct coherence_msg *read, uint64_t clock);

/* Takes the answer to a read, with its lease. */
void lease_fill(struct coherence *node, const struct coherence_msg *data);

/* Drops the copies whose leases have ended. */
void lease_expire(struct coherence *node);

#endif
