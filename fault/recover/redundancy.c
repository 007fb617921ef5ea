#include "fault/recover/redundancy.h"

#include <isa-l/erasure_code.h>
#include <string.h>

#include "base/numbers.h"

void redundancy_carve(struct redundancy *redundancy, const struct stripes *stripes,
                      struct server *server, const struct kernels *kernels, struct arena *arena) {
  *redundancy = (struct redundancy){.stripes = stripes, .server = server, .kernels = kernels};
  if (stripes->shares == 0)
    return;
  uint64_t block_bytes = shards_largest_block(server->map);
  for (int i = 0; i < OWNED_REGIONS; i++)
    redundancy->deltas[i] = arena_take(arena, block_bytes, 1);
  redundancy->outgoing =
      arena_take(arena, OWNED_REGIONS * block_bytes + MAX_STRIPE_DATA * sizeof(struct message), 1);
  redundancy->incoming = message_take(arena, OWNED_REGIONS * block_bytes);
  redundancy->piece = arena_take(arena, PIECE_BYTES, 1);
}

void redundancy_flush(struct redundancy *redundancy) {
  struct server *server = redundancy->server;
  enum activity before = stopwatch_switch(server->watch, ACTIVITY_COMM);
  for (int segment = 0; segment < redundancy->stripes->data; segment++)
    for (int share = 0; share < redundancy->stripes->shares; share++)
      comm_wait(server->comm, &redundancy->requests[segment][share]);
  stopwatch_switch(server->watch, before);
}

static struct span overlap(struct span a, struct span b) {
  uint64_t first = max_u64(a.offset, b.offset);
  uint64_t end = min_u64(a.offset + a.bytes, b.offset + b.bytes);
  return (struct span){a.region, first, end - min_u64(end, first)};
}

/* The part of a segment that its rank's block covers in a round. Sender and keeper both work it
 * out, and a message goes between them just when it is not empty. */
static struct span due_part(const struct redundancy *redundancy, int stripe, int segment,
                            uint64_t round) {
  const struct stripes *stripes = redundancy->stripes;
  struct block block =
      shards_owned_block(stripes->map, stripes_rank(stripes, stripe, segment), round);
  return overlap(stripes_span(stripes, stripe, segment, REGION_MASTER),
                 (struct span){REGION_MASTER, block.owned_offset, block.bytes});
}

static void send_deltas(struct redundancy *redundancy, uint64_t round, struct span updated) {
  const struct stripes *stripes = redundancy->stripes;
  struct comm *comm = redundancy->server->comm;
  struct message *message = (struct message *)redundancy->outgoing;
  redundancy_flush(redundancy);
  for (int segment = 0; segment < stripes->data; segment++) {
    int stripe = stripes_of_member(stripes, comm->rank, segment);
    struct span due = due_part(redundancy, stripe, segment, round);
    struct span part = overlap(due, updated);
    if (due.bytes == 0)
      continue;
    *message = (struct message){
        .intact = part.bytes > 0,
        .bytes = OWNED_REGIONS * part.bytes,
        .offset = part.offset - stripes_span(stripes, stripe, segment, REGION_MASTER).offset};
    for (uint64_t i = 0; part.bytes > 0 && i < OWNED_REGIONS; i++)
      memcpy(message->payload + i * part.bytes,
             redundancy->deltas[i] + (part.offset - updated.offset), part.bytes);
    for (int share = 0; share < stripes->shares; share++)
      comm_send(comm, &redundancy->requests[segment][share], message,
                stripes_rank(stripes, stripe, stripes->data + share), TAG_REDUNDANCY);
    message = (struct message *)(message->payload + message->bytes);
  }
}

/* `table` is ISA-L's for the coefficient, or NULL when that is 1. */
static void apply(struct redundancy *redundancy, uint64_t offset, uint64_t bytes, uint8_t *delta,
                  uint8_t *table) {
  struct region *region = &redundancy->server->memory->regions[REGION_REDUNDANCY];
  if (region_load(region, offset, bytes, redundancy->piece)) {
    if (table)
      ec_encode_data_update((int)bytes, 1, 1, 0, table, delta, &redundancy->piece);
    else
      redundancy->kernels->xor_into(redundancy->piece, delta, bytes);
    region_store(region, offset, bytes, redundancy->piece);
    return;
  }
  /* Only the lost granules may stay behind. A sound one that missed its delta would be stale, and
   * nothing would show it. */
  for (uint64_t at = 0; at < bytes; at += GRANULE_BYTES)
    if (!region_is_lost(region, offset + at))
      apply(redundancy, offset + at, GRANULE_BYTES, delta + at, table);
}

static void receive_delta(struct redundancy *redundancy, uint64_t round, int segment, int member) {
  const struct stripes *stripes = redundancy->stripes;
  struct server *server = redundancy->server;
  struct message *message = redundancy->incoming;
  int stripe = stripes_of_member(stripes, server->comm->rank, member);
  uint64_t capacity = OWNED_REGIONS * due_part(redundancy, stripe, segment, round).bytes;
  if (capacity == 0)
    return;
  enum activity before = stopwatch_switch(server->watch, ACTIVITY_COMM);
  bool intact = comm_receive_now(server->comm, message, capacity,
                                 stripes_rank(stripes, stripe, segment), TAG_REDUNDANCY);
  stopwatch_switch(server->watch, before);
  uint8_t coefficient = stripes_coefficient(stripes, member, segment);
  uint8_t table[32];
  ec_init_tables(1, 1, &coefficient, table);
  uint64_t bytes = intact ? message->bytes / OWNED_REGIONS : 0;
  for (uint64_t i = 0; i < OWNED_REGIONS; i++) {
    uint64_t start =
        stripes_span(stripes, stripe, member, REGION_MASTER + i).offset + message->offset;
    for (uint64_t at = 0; at < bytes; at += PIECE_BYTES)
      apply(redundancy, start + at, min_u64(PIECE_BYTES, bytes - at),
            message->payload + i * bytes + at, coefficient == 1 ? NULL : table);
  }
}

void redundancy_exchange(struct redundancy *redundancy, uint64_t round, struct span updated) {
  const struct stripes *stripes = redundancy->stripes;
  if (stripes->shares > 0)
    send_deltas(redundancy, round, updated);
  for (int segment = 0; segment < stripes->data; segment++) /* the order in which they are sent */
    for (int share = 0; share < stripes->shares; share++)
      receive_delta(redundancy, round, segment, stripes->data + share);
}

/* The region starts as zeros, so a block's contents are its first delta. */
void redundancy_fill(struct redundancy *redundancy) {
  struct server *server = redundancy->server;
  uint64_t rounds = redundancy->stripes->shares ? shards_most_rounds(server->map) : 0;
  for (uint64_t round = 0; round < rounds; round++) {
    struct block block = shards_owned_block(server->map, server->comm->rank, round);
    bool intact = block.bytes > 0;
    for (int i = 0; intact && i < OWNED_REGIONS; i++)
      intact = region_load(&server->memory->regions[REGION_MASTER + i], block.owned_offset,
                           block.bytes, redundancy->deltas[i]);
    redundancy_exchange(redundancy, round,
                        (struct span){REGION_MASTER, block.owned_offset, intact ? block.bytes : 0});
  }
  redundancy_flush(redundancy);
}
