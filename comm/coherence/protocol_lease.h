/* What the two kinds of temporal coherence share. A copy ends by itself when the cache's clock
 * reaches the end of its lease, so a home need remember only when the last lease on a line ends. */
#ifndef COMM_COHERENCE_PROTOCOL_LEASE_H
#define COMM_COHERENCE_PROTOCOL_LEASE_H

#include "comm/coherence/protocol.h"

void lease_allocate(struct coherence *node, struct arena *arena);

/* Answers a read with a lease from `clock`, and moves `last_end` on to cover it. */
void lease_grant(struct coherence *node, const struct note *read, uint64_t clock,
                 uint64_t *last_end);
void lease_fill(struct coherence *node, const struct note *data);
void lease_expire(struct coherence *node);

#endif
