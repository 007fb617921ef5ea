/* Messages that a rank on the same host reads where they lie.
 *
 * Each rank keeps its large send buffers in an arena that its neighbours map. Only the header goes
 * through the transport. The receiver uses the payload in place, and then releases it with an empty
 * message, which completes the send. Any other message is copied as usual, behind the same calls.
 *
 * A send that has failed is not released, and the receiver may still be reading. So the sender must
 * leave the buffer alone until the ranks have regrouped. */
#pragma once

#include "comm/comm.h"

/* MPI sends a smaller payload along with its header, which is quicker than a release. */
enum { ZERO_COPY_MIN_BYTES = 4096 };

/* The release of a message travels under the message's tag plus this. TAG_COUNT itself is left
 * for a transport to mark its collectives with. */
enum { RELEASE_TAG_OFFSET = TAG_COUNT + 1 };

/* A zeroed send counts as done. */
struct zero_copy_send {
  struct request message, release;
};

/* Collective: every rank must call it, and again after regrouping. `buffers` maps `bytes` of the
 * file `fd`, and ranks of one host pass the same `host`. If any rank cannot map a neighbour's file,
 * all messages are copied. Returns comm_ok(). */
bool zero_copy_connect(struct comm *comm, const struct arena *buffers, uint64_t bytes, int fd,
                       int host);
void zero_copy_disconnect(struct comm *comm);

/* Whether `peer` would read this message in place. */
bool zero_copy_applies(const struct comm *comm, const struct message *message, int peer);

/* As comm_send(), comm_test() and comm_wait(). */
void zero_copy_send(struct comm *comm, struct zero_copy_send *send, struct message *message,
                    int peer, enum tag tag);
bool zero_copy_test(struct comm *comm, struct zero_copy_send *send);
bool zero_copy_wait(struct comm *comm, struct zero_copy_send *send);

/* The payload of a message that has been received from `peer`. */
const uint8_t *zero_copy_payload(const struct comm *comm, struct message *message, int peer);

/* The same in a buffer of this rank's own, which it may change. */
uint8_t *zero_copy_own_payload(const struct comm *comm, struct message *message, int peer);

/* The receiver must call this for each message, used or not, in the order in which `peer` sent
 * them. It does no work for other ranks. */
void zero_copy_release(struct comm *comm, const struct message *message, int peer, enum tag tag);
