#include "comm/zero_copy.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/heap.h"
#include "base/numbers.h"
#include "base/shared_file.h"
#include "comm/comm_internal.h"
#include "memory/memory.h"

/* How to find a rank's send buffers. */
struct buffers_address {
  struct shared_file file;
  uint64_t bytes;
  int host;
};

/* Otherwise a page is mapped when it is first read, within a timed step or a repair, and the rank's
 * resident memory wanders as that happens. On a large host a rank reads only a little of each
 * neighbour's buffers, so only this much is mapped ahead. */
#define MAX_PREFAULT_BYTES (64 * MIB)

/* The `shared_at` of a message that has been copied out of its sender's buffer, and must still be
 * released. */
#define COPIED_OUT UINT64_MAX

static void prefault(const struct arena *buffers, uint64_t bytes) {
  for (uint64_t at = 0; at < bytes; at += PAGE_BYTES)
    (void)((const volatile uint8_t *)buffers->base)[at];
}

static bool map_neighbours(struct comm *comm, const struct buffers_address *all) {
  struct error unused;
  uint64_t total_bytes = 0;
  comm->peer_buffers = heap_calloc((size_t)comm->ranks, sizeof *comm->peer_buffers);
  for (int peer = 0; peer < comm->ranks; peer++) {
    struct arena *theirs = &comm->peer_buffers[peer];
    if (peer == comm->rank || all[peer].host != all[comm->rank].host)
      continue;
    theirs->used_bytes = all[peer].bytes;
    if (!shared_file_map(theirs, &all[peer].file, false, false, &unused))
      return false;
    total_bytes += all[peer].bytes;
    if (total_bytes <= MAX_PREFAULT_BYTES)
      prefault(theirs, all[peer].bytes);
  }
  return true;
}

bool zero_copy_connect(struct comm *comm, const struct arena *buffers, uint64_t bytes, int fd,
                       int host) {
  struct buffers_address mine = {0};
  struct buffers_address *all = heap_calloc((size_t)comm->ranks, sizeof *all);
  mine.file = shared_file_describe(fd, 0);
  mine.bytes = max_u64(1, bytes);
  mine.host = host;
  zero_copy_disconnect(comm);
  comm->own_buffers = buffers;
  uint64_t failed = true;
  if (comm_allgather(comm, &mine, all, sizeof mine))
    failed = !map_neighbours(comm, all);
  free(all);
  comm_allreduce(comm, &failed, 1, REDUCE_MAX);
  if (failed || !comm_ok(comm))
    zero_copy_disconnect(comm);
  return comm_ok(comm);
}

void zero_copy_disconnect(struct comm *comm) {
  for (int peer = 0; comm->peer_buffers && peer < comm->ranks; peer++)
    arena_unmap(&comm->peer_buffers[peer]);
  free(comm->peer_buffers);
  comm->peer_buffers = NULL;
  comm->own_buffers = NULL;
}

static bool is_neighbour(const struct comm *comm, int peer) {
  return comm->peer_buffers && !comm_is_virtual(comm, peer) && comm->peer_buffers[peer].base;
}

/* Where a payload lies in this rank's shared buffers, or 0 if it is to be copied. */
static uint64_t shared_offset(const struct comm *comm, const struct message *message) {
  const struct arena *buffers = comm->own_buffers;
  if (!buffers || !message->intact || message->bytes < ZERO_COPY_MIN_BYTES || message->gpu_buffer)
    return 0;
  uint64_t offset = (uintptr_t)message->payload - (uintptr_t)buffers->base;
  return offset < buffers->mapped_bytes ? offset : 0;
}

bool zero_copy_applies(const struct comm *comm, const struct message *message, int peer) {
  return shared_offset(comm, message) > 0 && is_neighbour(comm, peer);
}

/* One message may be on its way to several peers, so its header is the same for all of them. */
static bool is_read_in_place(const struct comm *comm, const struct message *message, int peer) {
  return message->shared_at > 0 && is_neighbour(comm, peer);
}

void zero_copy_send(struct comm *comm, struct zero_copy_send *send, struct message *message,
                    int peer, enum tag tag) {
  message->shared_at = shared_offset(comm, message);
  bool in_place = is_read_in_place(comm, message, peer);
  /* The payload may have been written with non-temporal stores, which nothing else orders. */
  atomic_thread_fence(memory_order_seq_cst);
  if (in_place)
    comm_receive_into(comm, &send->release, NULL, false, 0, peer, RELEASE_TAG_OFFSET + (int)tag);
  comm_send_message(comm, &send->message, message, !in_place, peer, tag);
}

bool zero_copy_test(struct comm *comm, struct zero_copy_send *send) {
  return comm_test(comm, &send->message) && comm_test(comm, &send->release);
}

bool zero_copy_wait(struct comm *comm, struct zero_copy_send *send) {
  comm_wait(comm, &send->message);
  return comm_wait(comm, &send->release);
}

const uint8_t *zero_copy_payload(const struct comm *comm, struct message *message, int peer) {
  if (!is_read_in_place(comm, message, peer) || message->shared_at == COPIED_OUT)
    return message_payload(message);
  return comm->peer_buffers[peer].base + message->shared_at;
}

uint8_t *zero_copy_own_payload(const struct comm *comm, struct message *message, int peer) {
  const uint8_t *payload = zero_copy_payload(comm, message, peer);
  if (payload != message_payload(message)) {
    memcpy(message_payload(message), payload, message->bytes);
    message->shared_at = COPIED_OUT;
  }
  return message_payload(message);
}

/* The sender posted its receive before it sent the header, so this wait needs nothing of it. */
void zero_copy_release(struct comm *comm, const struct message *message, int peer, enum tag tag) {
  struct request request = {0};
  if (!comm_ok(comm) || !is_read_in_place(comm, message, peer))
    return;
  comm_send_from(comm, &request, NULL, false, 0, peer, RELEASE_TAG_OFFSET + (int)tag);
  while (!comm_test(comm, &request) && comm_ok(comm))
    comm_heartbeat(comm);
}
