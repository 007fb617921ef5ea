/* Coherence protocols, as pure state machines: a message comes in, and messages go out. They hold
 * no data and know no transport, so training, `litmus` and the random tester all run the same
 * code. */
#pragma once

#include "comm/coherence/coherence_types.h"

enum consistency { CONSISTENCY_SC, CONSISTENCY_TSO, CONSISTENCY_RELEASE, CONSISTENCY_COUNT };

extern const char *const protocol_names[PROTOCOL_COUNT + 1];
extern const char *const consistency_names[CONSISTENCY_COUNT + 1];
extern const char *const coherence_msg_names[COH_MSG_TYPES + 1];

/* Why a protocol cannot give a consistency model, or NULL if it can. */
const char *coherence_why_unsupported(enum protocol_kind protocol, enum consistency consistency);

bool coherence_uses_leases(enum protocol_kind protocol);

/* The array `options->group_of` must be filled in by now. */
void coherence_allocate(struct coherence *node, const struct coherence_options *options,
                        struct arena *arena);

/* Forgets every copy, request and lease, without a call to the port. The counts stay. */
void coherence_reset(struct coherence *node);

/* The memory in which this node tracks sharers or leases. It is known even while measuring. */
uint64_t coherence_directory_bytes(const struct coherence *node);

void coherence_deliver(struct coherence *node, const struct coherence_msg *msg);

/* These return false if the access cannot begin now: deliver messages, and try again. The line is
 * busy until the access is done, which may be at once. Reading a readable line calls the port's
 * `filled` at once. Evicting a line that is not in the cache does nothing, and succeeds. */
bool coherence_read(struct coherence *node, uint64_t line);
bool coherence_write(struct coherence *node, uint64_t line, struct patch patch);
bool coherence_evict(struct coherence *node, uint64_t line);

bool coherence_is_busy(const struct coherence *node, uint64_t line);
bool coherence_is_readable(const struct coherence *node, uint64_t line);

/* Whether this cache may have the only copy that is up to date. Any other copy is no newer than the
 * home's will be, once the messages in flight have arrived. */
bool coherence_is_modified(const struct coherence *node, uint64_t line);

/* Says that the reader has finished with a copy for now. The protocol `none` then drops it. */
void coherence_end_read(struct coherence *node, uint64_t line);

/* Says that the home has changed a line that no cache ever writes, so that copies must follow.
 * Returns false if that cannot begin now. */
bool coherence_publish(struct coherence *node, uint64_t line);

/* Moves the logical clock on, which ends leases. */
void coherence_set_clock(struct coherence *node, uint64_t clock);

/* Whether something that this node began cannot end until every node's clock moves on. */
bool coherence_awaits_clock(const struct coherence *node);
