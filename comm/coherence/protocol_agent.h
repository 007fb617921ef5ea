/* The inside of a group, under `hierarchical`. For each line, one node is the group's agent: it
 * orders the group's bus, and is all that the home sees of the group. It keeps nothing about a line
 * between requests and passes data on as it comes, so it need not be able to cache the line. */
#ifndef COMM_COHERENCE_PROTOCOL_AGENT_H
#define COMM_COHERENCE_PROTOCOL_AGENT_H

#include "comm/coherence/protocol_queue.h"

void agent_allocate(struct coherence *node, struct arena *arena);

/* The group must have a cache. */
int agent_of(const struct coherence *node, int group, uint64_t line);
void agent_deliver(struct coherence *node, const struct note *note);

#endif
