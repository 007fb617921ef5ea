#include "fault/recover/transfer.h"

#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/random.h"

/* A message holds a chunk of data, then a byte for each granule that says whether it is good. */
enum { CHUNK_BYTES = 256 * 1024, CAPACITY = CHUNK_BYTES + CHUNK_BYTES / GRANULE_BYTES };

void courier_carve(struct courier *courier, struct comm *comm, struct memory *memory,
                   struct arena *arena) {
  *courier =
      (struct courier){.comm = comm, .memory = memory, .message = message_take(arena, CAPACITY)};
}

static void pack(struct courier *courier, const struct transfer *transfer, uint64_t start,
                 uint64_t bytes) {
  struct region *region = &courier->memory->regions[transfer->source.region];
  struct message *message = courier->message;
  uint8_t *good = message->payload + bytes;
  for (uint64_t at = 0; at < bytes; at += GRANULE_BYTES, good++) {
    *good = start + at >= transfer->stale_bytes &&
            region_load(region, transfer->source.offset + start + at, GRANULE_BYTES,
                        message->payload + at);
    if (!*good)
      memset(message->payload + at, 0, GRANULE_BYTES);
  }
  message->intact = true;
  message->bytes = bytes + bytes / GRANULE_BYTES;
  message->checksum = hash_bytes(message->payload, message->bytes);
}

static void unpack(struct courier *courier, const struct transfer *transfer, uint64_t start,
                   uint64_t bytes) {
  struct region *region = &courier->memory->regions[transfer->target.region];
  struct message *message = courier->message;
  uint64_t offset = transfer->target.offset + start;
  uint64_t since_ns = clock_now_ns();
  bool arrived = hash_bytes(message->payload, bytes + bytes / GRANULE_BYTES) == message->checksum;
  courier->verify_ns += clock_now_ns() - since_ns;
  for (uint64_t at = 0; arrived && at < bytes; at += GRANULE_BYTES)
    if (message->payload[bytes + at / GRANULE_BYTES])
      region_store(region, offset + at, GRANULE_BYTES, message->payload + at);
  /* Reading it all back proves the repair, and lists again whatever is still damaged. */
  since_ns = clock_now_ns();
  region_load(region, offset, bytes, message->payload);
  courier->verify_ns += clock_now_ns() - since_ns;
}

void transfer_run(struct courier *courier, const struct transfer *transfer) {
  struct comm *comm = courier->comm;
  bool source = comm->rank == transfer->source_rank;
  bool target = comm->rank == transfer->target_rank;
  for (uint64_t start = 0; (source || target) && start < transfer->target.bytes;
       start += CHUNK_BYTES) {
    uint64_t bytes = min_u64(CHUNK_BYTES, transfer->target.bytes - start);
    if (source)
      pack(courier, transfer, start, bytes);
    if (!target)
      comm_send_now(comm, courier->message, transfer->target_rank, TAG_REPAIR);
    else if (source ||
             comm_receive_now(comm, courier->message, CAPACITY, transfer->source_rank, TAG_REPAIR))
      unpack(courier, transfer, start, bytes);
  }
}
