/* What the three MSI protocols share. A cache writes only a line that it holds Modified. A home
 * serves one request for a line at a time: it probes caches, waits for all of them, and answers. */
#pragma once

#include "comm/coherence/protocol.h"

/* These serve as the callbacks of the same names. A publish is queued at the home as a request of
 * type COH_INVALIDATE, for which caches are probed but nobody is answered. */
void msi_allocate(struct coherence *node, struct arena *arena);
bool msi_write(struct coherence *node, uint64_t line, struct patch patch);
bool msi_publish(struct coherence *node, uint64_t line);

/* Handles requests to the home, answers to its probes, and its replies. A protocol passes it all
 * the messages that it does not handle itself. */
void msi_deliver(struct coherence *node, const struct coherence_msg *msg);

/* Sends this cache's copy of a line, and then keeps it as Shared or drops it. */
void msi_supply(struct coherence *node, enum coherence_msg_type type, int to, uint64_t line,
                bool keep);

/* An `evict` for a bus. A clean line is just dropped, and a modified line is sent off and dropped.
 * Messages keep their order, so the write-back reaches the home before this cache's answer to any
 * later probe. */
bool msi_evict_to_bus(struct coherence *node, uint64_t line);
