#include "fault/recover/redundancy.h"

#include <isa-l/erasure_code.h>
#include <string.h>

#include "base/numbers.h"
#include "memory/device/fused_ops.h"

static void post_deltas(void *context, struct span updated, struct parts parts);
static void read_delta(void *context, const struct letter *letter);

void redundancy_allocate(struct redundancy *redundancy, const struct stripes *stripes,
                         struct server *server, const struct kernels *kernels, bool receipts,
                         struct arena *arena) {
  *redundancy = (struct redundancy){.stripes = stripes,
                                    .server = server,
                                    .kernels = kernels,
                                    .parts = {0, OWNED_REGIONS},
                                    .receipts = receipts};
  if (server->cache) {
    server->cache->home.keeper = (struct keeper){redundancy->deltas, post_deltas, redundancy};
    server->cache->post.readers[LETTER_DELTA] = (struct post_reader){read_delta, redundancy};
  }
  if (stripes->shares == 0)
    return;
  uint64_t block_bytes = shards_largest_block(server->at.map);
  struct arena *wire = server_wire(server);
  for (int i = 0; i < OWNED_REGIONS; i++) {
    redundancy->held[0].buffers[i] = redundancy->deltas[i] =
        arena_take(wire ? wire : arena, block_bytes, 1);
    redundancy->held[1].buffers[i] = arena_take(wire ? wire : arena, receipts ? block_bytes : 0, 1);
  }
  for (int i = 0; receipts && i < stripes->data * stripes->shares; i++)
    redundancy->receipt_boxes[i / stripes->shares][i % stripes->shares].message =
        message_take(arena, 0);
  redundancy->outgoing = message_take(arena, MAX_STRIPE_DATA * sizeof(struct message) +
                                                 (wire ? 0 : OWNED_REGIONS * block_bytes));
  uint8_t *on_gpu =
      wire ? arena_take(wire,
                        MAX_STRIPE_DATA * sizeof(struct message) + OWNED_REGIONS * block_bytes, 1)
           : NULL;
  if (redundancy->outgoing)
    redundancy->outgoing->wire = on_gpu;
  redundancy->incoming = message_take_on(arena, wire, OWNED_REGIONS * block_bytes);
  redundancy->piece = arena_take(arena, PIECE_BYTES, 1);
}

void redundancy_flush(struct redundancy *redundancy) {
  struct server *server = redundancy->server;
  enum activity before = stopwatch_switch(server->at.watch, ACTIVITY_COMM);
  for (int segment = 0; segment < redundancy->stripes->data; segment++) {
    for (int share = 0; share < redundancy->stripes->shares; share++) {
      comm_wait(server->at.comm, &redundancy->requests[segment][share]);
      comm_wait(server->at.comm, &redundancy->receipt_boxes[segment][share].request);
    }
  }
  stopwatch_switch(server->at.watch, before);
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

/* Packs the deltas that fall in `wanted`, a part of `segment`. */
static void pack(const struct redundancy *redundancy, struct message *message,
                 const struct held_deltas *deltas, struct span segment, struct span wanted) {
  struct parts parts = redundancy->parts;
  struct span part = overlap(wanted, deltas->updated);
  *message = (struct message){.intact = part.bytes > 0,
                              .bytes = (uint64_t)parts.count * part.bytes,
                              .offset = part.offset - segment.offset,
                              .ragged = deltas->ragged,
                              .wire = message->wire};
  for (int i = 0; part.bytes > 0 && i < parts.count; i++) {
    uint64_t at = (uint64_t)i * part.bytes;
    const uint8_t *from = deltas->buffers[parts.first + i] + (part.offset - deltas->updated.offset);
    if (message->wire)
      gpu_copy(redundancy->server->at.gpu, message_payload(message) + at, from, part.bytes);
    else
      message_write(message, at, from, part.bytes);
  }
}

/* The room after one that has been packed. */
static struct message *message_after(struct message *message) {
  struct message *next =
      message->wire ? message + 1 : (struct message *)(message->payload + message->bytes);
  next->wire = message->wire ? message_payload(message) + message->bytes : NULL;
  return next;
}

/* Takes what the optimizer has just written, and gives it the older buffers for the next block. */
static struct held_deltas hold(struct redundancy *redundancy, uint64_t round, struct span updated) {
  const struct server *server = redundancy->server;
  struct held_deltas latest = {.updated = updated,
                               .step = server->at.comm->step,
                               .ragged =
                                   server_wire(server) && server->versions[round].ahead_bytes > 0};
  memcpy(latest.buffers, redundancy->deltas, sizeof latest.buffers);
  if (redundancy->receipts && updated.bytes > 0) {
    redundancy->held[0] = redundancy->held[1];
    redundancy->held[1] = latest;
    memcpy(redundancy->deltas, redundancy->held[0].buffers, sizeof latest.buffers);
  }
  return latest;
}

static void send_deltas(struct redundancy *redundancy, uint64_t round, struct span updated) {
  const struct stripes *stripes = redundancy->stripes;
  struct comm *comm = redundancy->server->at.comm;
  struct message *message = redundancy->outgoing;
  struct held_deltas latest = hold(redundancy, round, updated);
  redundancy_flush(redundancy);
  for (int segment = 0; segment < stripes->data; segment++) {
    int stripe = stripes_of_member(stripes, comm->rank, segment);
    struct span due = due_part(redundancy, stripe, segment, round);
    if (due.bytes == 0)
      continue;
    pack(redundancy, message, &latest, stripes_span(stripes, stripe, segment, REGION_MASTER), due);
    for (int share = 0; share < stripes->shares; share++) {
      struct mailbox *box = &redundancy->receipt_boxes[segment][share];
      int keeper = stripes_rank(stripes, stripe, stripes->data + share);
      comm_send(comm, &redundancy->requests[segment][share], message, keeper, TAG_REDUNDANCY);
      if (redundancy->receipts)
        comm_receive(comm, &box->request, box->message, 0, keeper, TAG_RECEIPT);
    }
    message = message_after(message);
  }
}

/* `table` is ISA-L's for the coefficient, or NULL when that is 1. */
static void apply(struct redundancy *redundancy, uint64_t offset, uint64_t bytes, uint8_t *delta,
                  uint8_t *table) {
  struct region *region = &redundancy->server->at.memory->regions[REGION_REDUNDANCY];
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

/* Into the share that this rank keeps of a segment, for one owned region. */
static void apply_delta(struct redundancy *redundancy, int segment, int share, struct span span,
                        const uint8_t *delta) {
  const struct stripes *stripes = redundancy->stripes;
  int member = stripes->data + share;
  int stripe = stripes_of_member(stripes, redundancy->server->at.rank, member);
  uint64_t start = stripes_span(stripes, stripe, member, span.region).offset + span.offset;
  uint8_t coefficient = stripes_coefficient(stripes, member, segment);
  uint8_t table[32];
  const struct station *station = &redundancy->server->at;
  if (server_wire(redundancy->server)) {
    fused_run(
        station->gpu,
        &(struct fused){.op = {.kind = GPU_APPLY, .bytes = span.bytes, .coefficient = coefficient},
                        .operands = {{&station->memory->regions[REGION_REDUNDANCY], start},
                                     {.buffer = (uint8_t *)delta}}});
    return;
  }
  ec_init_tables(1, 1, &coefficient, table);
  for (uint64_t at = 0; at < span.bytes; at += PIECE_BYTES)
    apply(redundancy, start + at, min_u64(PIECE_BYTES, span.bytes - at), (uint8_t *)delta + at,
          coefficient == 1 ? NULL : table);
}

/* A letter's subject is its segment, share and owned region. */
static void post_deltas(void *context, struct span updated, struct parts parts) {
  struct redundancy *redundancy = context;
  const struct stripes *stripes = redundancy->stripes;
  struct cache *cache = redundancy->server->cache;
  for (int i = 0; i < stripes->data * stripes->shares * parts.count; i++) {
    int segment = i / parts.count / stripes->shares;
    int share = i / parts.count % stripes->shares;
    int owned = parts.first + i % parts.count;
    int stripe = stripes_of_member(stripes, cache->at.rank, segment);
    struct span whole = stripes_span(stripes, stripe, segment, REGION_MASTER);
    struct span part = overlap(whole, updated);
    struct letter *letter = part.bytes ? post_draft(&cache->post, LETTER_DELTA, part.bytes) : NULL;
    if (!letter)
      continue;
    letter->subject =
        (uint64_t)(segment * MAX_STRIPE_SHARES + share) * OWNED_REGIONS + (uint64_t)owned;
    letter->offset = part.offset - whole.offset;
    memcpy(letter->payload, redundancy->deltas[owned] + (part.offset - updated.offset), part.bytes);
    comm_count(cache->at.comm, TAG_REDUNDANCY, part.bytes);
    post_send(&cache->post, letter, stripes_rank(stripes, stripe, stripes->data + share));
  }
}

static void read_delta(void *context, const struct letter *letter) {
  struct redundancy *redundancy = context;
  int kept = (int)(letter->subject / OWNED_REGIONS);
  enum activity before = stopwatch_switch(redundancy->server->at.watch, ACTIVITY_MEMORY);
  apply_delta(
      redundancy, kept / MAX_STRIPE_SHARES, kept % MAX_STRIPE_SHARES,
      (struct span){REGION_MASTER + letter->subject % OWNED_REGIONS, letter->offset, letter->bytes},
      letter->payload);
  stopwatch_switch(redundancy->server->at.watch, before);
}

static void note_intake(struct intake *intake, uint64_t step, const struct message *message,
                        uint64_t bytes) {
  if (intake->step != step)
    *intake = (struct intake){.step = step};
  intake->ragged |= bytes > 0 && (message->offset != intake->bytes || message->ragged);
  intake->bytes += bytes;
}

static void take_delta(struct redundancy *redundancy, int segment, int share, uint64_t capacity) {
  const struct stripes *stripes = redundancy->stripes;
  struct server *server = redundancy->server;
  struct message *message = redundancy->incoming;
  int member = stripes->data + share;
  int stripe = stripes_of_member(stripes, server->at.comm->rank, member);
  enum activity before = stopwatch_switch(server->at.watch, ACTIVITY_COMM);
  bool intact = comm_receive_now(server->at.comm, message, OWNED_REGIONS * capacity,
                                 stripes_rank(stripes, stripe, segment), TAG_REDUNDANCY);
  stopwatch_switch(server->at.watch, before);

  struct parts parts = redundancy->parts;
  uint64_t bytes = intact ? message->bytes / (uint64_t)parts.count : 0;
  for (int i = 0; i < parts.count; i++)
    apply_delta(redundancy, segment, share,
                (struct span){REGION_MASTER + parts.first + i, message->offset, bytes},
                message_payload(message) + (uint64_t)i * bytes);
  note_intake(&redundancy->intakes[segment][share], server->at.comm->step, message, bytes);
}

static void receive_delta(struct redundancy *redundancy, uint64_t round, int segment, int share) {
  const struct stripes *stripes = redundancy->stripes;
  struct comm *comm = redundancy->server->at.comm;
  int stripe = stripes_of_member(stripes, comm->rank, stripes->data + share);
  uint64_t bytes = due_part(redundancy, stripe, segment, round).bytes;
  if (bytes > 0)
    take_delta(redundancy, segment, share, bytes);
  if (bytes > 0 && redundancy->receipts)
    comm_send_now(comm, &(struct message){0}, stripes_rank(stripes, stripe, segment), TAG_RECEIPT);
}

void redundancy_exchange(struct redundancy *redundancy, uint64_t round, struct span updated,
                         struct parts parts) {
  const struct stripes *stripes = redundancy->stripes;
  redundancy->parts = parts;
  if (stripes->shares > 0)
    send_deltas(redundancy, round, updated);
  for (int segment = 0; segment < stripes->data; segment++) /* the order in which they are sent */
    for (int share = 0; share < stripes->shares; share++)
      receive_delta(redundancy, round, segment, share);
}

/* The region starts as zeros, so a block's contents are its first delta. */
void redundancy_fill(struct redundancy *redundancy) {
  struct server *server = redundancy->server;
  uint64_t rounds = redundancy->stripes->shares ? shards_rounds(server->at.map) : 0;
  for (uint64_t round = 0; round < rounds; round++) {
    struct block block = shards_owned_block(server->at.map, server->at.comm->rank, round);
    bool intact = block.bytes > 0;
    for (int i = 0; intact && i < server->at.map->owned_regions; i++)
      intact = server_wire(server)
                   ? station_load(&server->at, REGION_MASTER + i, block.owned_offset, block.bytes,
                                  false, redundancy->deltas[i])
                   : region_load(&server->at.memory->regions[REGION_MASTER + i], block.owned_offset,
                                 block.bytes, redundancy->deltas[i]);
    redundancy_exchange(redundancy, round,
                        (struct span){REGION_MASTER, block.owned_offset, intact ? block.bytes : 0},
                        (struct parts){0, server->at.map->owned_regions});
  }
  redundancy_flush(redundancy);
  memset(redundancy->intakes, 0, sizeof redundancy->intakes);
  redundancy->held[0].step = redundancy->held[1].step = 0;
}

void redundancy_resend(struct redundancy *redundancy, int stripe, int segment, int share,
                       uint64_t taken) {
  const struct stripes *stripes = redundancy->stripes;
  struct comm *comm = redundancy->server->at.comm;
  struct span whole = stripes_span(stripes, stripe, segment, REGION_MASTER);
  struct span lacking = {REGION_MASTER, whole.offset + taken, whole.bytes - taken};
  int keeper = stripes_rank(stripes, stripe, stripes->data + share);
  for (size_t i = 0; i < COUNT_OF(redundancy->held); i++) {
    if (comm->rank == keeper) {
      take_delta(redundancy, segment, share, shards_largest_block(stripes->map));
    } else {
      pack(redundancy, redundancy->incoming, &redundancy->held[i], whole,
           redundancy->held[i].step == comm->step ? lacking : (struct span){0});
      comm_send_now(comm, redundancy->incoming, keeper, TAG_REDUNDANCY);
    }
  }
}
