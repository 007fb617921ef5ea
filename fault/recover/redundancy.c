#include "fault/recover/redundancy.h"

#include <string.h>

#include "base/numbers.h"

static struct span overlap(struct span a, struct span b) {
  uint64_t first = max_u64(a.offset, b.offset);
  uint64_t end = min_u64(a.offset + a.bytes, b.offset + b.bytes);
  return (struct span){a.region, first, end - min_u64(end, first)};
}

/* Applies a segment's delta to the share that this rank holds. `span` names an owned region, and
 * counts from the start of the segment. */
static void apply_delta(struct redundancy *redundancy, int segment, int share, struct span span,
                        const uint8_t *delta) {
  const struct stripes *stripes = redundancy->stripes;
  int member = stripes->data + share;
  int stripe = stripes_of_member(stripes, redundancy->comm->rank, member);
  uint64_t start = stripes_span(stripes, stripe, member, span.region).offset + span.offset;
  redundancy->device->apply_delta(&redundancy->server->ctx.memory->regions[REGION_REDUNDANCY],
                                  start, span.bytes, delta,
                                  stripes_coefficient(stripes, member, segment));
}

/* Sends the deltas of a change that came through the cache. An active message's subject encodes the
 * segment, the share and the owned region. */
static void send_active_deltas(void *context, struct span updated, struct region_range parts) {
  struct redundancy *redundancy = context;
  const struct stripes *stripes = redundancy->stripes;
  struct cache *cache = redundancy->server->weights.cache;
  for (int segment = 0; segment < stripes->data; segment++) {
    int stripe = stripes_of_member(stripes, redundancy->comm->rank, segment);
    struct span whole = stripes_span(stripes, stripe, segment, REGION_MASTER);
    struct span part = overlap(whole, updated);
    for (int i = 0; part.bytes > 0 && i < stripes->shares * parts.count; i++) {
      int share = i / parts.count;
      int owned = parts.first + i % parts.count;
      struct am_message *message = am_create(&cache->am, AM_DELTA, part.bytes);
      message->subject =
          (uint64_t)(segment * MAX_STRIPE_SHARES + share) * OWNED_REGIONS + (uint64_t)owned;
      message->offset = part.offset - whole.offset;
      memcpy(message->payload, redundancy->deltas[owned] + part.offset - updated.offset,
             part.bytes);
      comm_count_sent(redundancy->comm, TAG_REDUNDANCY, part.bytes);
      am_send(&cache->am, message, stripes_rank(stripes, stripe, stripes->data + share));
    }
  }
}

static void on_active_delta(void *context, const struct am_message *message) {
  struct redundancy *redundancy = context;
  int index = (int)(message->subject / OWNED_REGIONS);
  struct span span = {REGION_MASTER + message->subject % OWNED_REGIONS, message->offset,
                      message->bytes};
  enum activity before = stopwatch_switch(redundancy->server->ctx.watch, ACTIVITY_MEMORY);
  apply_delta(redundancy, index / MAX_STRIPE_SHARES, index % MAX_STRIPE_SHARES, span,
              message->payload);
  stopwatch_switch(redundancy->server->ctx.watch, before);
}

void redundancy_allocate(struct redundancy *redundancy, const struct stripes *stripes,
                         struct server *server, bool has_spares, struct arena *arena) {
  struct arena *gpu_arena = server_gpu_arena(server);
  struct memory *memory = server->ctx.memory;
  struct cache *cache = server->weights.cache;
  *redundancy = (struct redundancy){.stripes = stripes,
                                    .server = server,
                                    .comm = server->ctx.comm,
                                    .device = gpu_arena ? memory->device : device_cpu(memory->isa),
                                    .parts = {0, OWNED_REGIONS},
                                    .acknowledged = has_spares};
  if (cache) {
    cache->home.redundancy =
        (struct redundancy_hook){redundancy->deltas, send_active_deltas, redundancy};
    cache->am.handlers[AM_DELTA] = (struct am_handler){on_active_delta, redundancy};
  }
  if (stripes->shares == 0)
    return;
  uint64_t block_bytes = shards_largest_block(stripes->map);
  struct arena *delta_arena = gpu_arena ? gpu_arena : arena;
  for (int i = 0; i < OWNED_REGIONS; i++) {
    redundancy->deltas[i] = arena_alloc(delta_arena, block_bytes, 1);
    redundancy->retained[0].buffers[i] = redundancy->deltas[i];
    redundancy->retained[1].buffers[i] = arena_alloc(delta_arena, has_spares ? block_bytes : 0, 1);
  }
  for (int segment = 0; has_spares && segment < stripes->data; segment++)
    for (int share = 0; share < stripes->shares; share++)
      redundancy->acks[segment][share].message = message_alloc(arena, 0);
  /* On a GPU the headers are on the host too, and the messages that travel are on the GPU. */
  uint64_t header_bytes = MAX_STRIPE_DATA * sizeof(struct message);
  uint64_t payload_bytes = OWNED_REGIONS * block_bytes;
  redundancy->outgoing = message_alloc(arena, header_bytes + (gpu_arena ? 0 : payload_bytes));
  uint8_t *on_gpu = gpu_arena ? arena_alloc(gpu_arena, header_bytes + payload_bytes, 1) : NULL;
  if (redundancy->outgoing)
    redundancy->outgoing->gpu_buffer = on_gpu;
  redundancy->incoming = message_alloc_on(arena, gpu_arena, payload_bytes);
}

void redundancy_flush(struct redundancy *redundancy) {
  enum activity before = stopwatch_switch(redundancy->server->ctx.watch, ACTIVITY_COMM);
  for (int segment = 0; segment < redundancy->stripes->data; segment++) {
    for (int share = 0; share < redundancy->stripes->shares; share++) {
      comm_wait(redundancy->comm, &redundancy->sends[segment][share]);
      comm_wait(redundancy->comm, &redundancy->acks[segment][share].request);
    }
  }
  stopwatch_switch(redundancy->server->ctx.watch, before);
}

/* The part of a segment that its owner's block covers in a round. The owner and the holder both
 * compute this, and a message goes between them exactly when it is not empty. */
static struct span due_part(const struct stripes *stripes, int stripe, int segment,
                            uint64_t round) {
  struct block block =
      shards_owned_block(stripes->map, stripes_rank(stripes, stripe, segment), round);
  return overlap(stripes_span(stripes, stripe, segment, REGION_MASTER),
                 (struct span){REGION_MASTER, block.owned_offset, block.bytes});
}

/* Packs the deltas that fall in `wanted`, which is a part of `segment`. */
static void pack(const struct redundancy *redundancy, struct message *message,
                 const struct block_deltas *deltas, struct span segment, struct span wanted) {
  struct region_range parts = redundancy->parts;
  struct span part = overlap(wanted, deltas->updated);
  *message = (struct message){.intact = part.bytes > 0,
                              .bytes = (uint64_t)parts.count * part.bytes,
                              .offset = part.offset - segment.offset,
                              .has_gaps = deltas->has_gaps,
                              .gpu_buffer = message->gpu_buffer};
  for (int i = 0; part.bytes > 0 && i < parts.count; i++) {
    uint64_t at = (uint64_t)i * part.bytes;
    const uint8_t *from = deltas->buffers[parts.first + i] + (part.offset - deltas->updated.offset);
    if (message->gpu_buffer)
      gpu_copy(redundancy->device->gpu, message_payload(message) + at, from, part.bytes);
    else
      message_write(message, at, from, part.bytes);
  }
}

/* Describes the deltas that the optimizer has just written. With spares it also retains them, and
 * gives the optimizer the oldest buffers for the next block. */
static struct block_deltas take_deltas(struct redundancy *redundancy, uint64_t round,
                                       struct span updated) {
  struct block_deltas latest = {.updated = updated, .step = redundancy->comm->stamp.step};
  /* An update on a GPU skips damage and goes on, where one on the CPU stops. */
  latest.has_gaps = redundancy->device->gpu && redundancy->server->versions[round].ahead_bytes > 0;
  memcpy(latest.buffers, redundancy->deltas, sizeof latest.buffers);
  if (redundancy->acknowledged && updated.bytes > 0) {
    redundancy->retained[0] = redundancy->retained[1];
    redundancy->retained[1] = latest;
    memcpy(redundancy->deltas, redundancy->retained[0].buffers, sizeof latest.buffers);
  }
  return latest;
}

/* Sends one of this rank's segments its part of a block's deltas, if it has a part. Returns the
 * room for the next message, which is `message` itself if nothing was sent. */
static struct message *send_delta(struct redundancy *redundancy, struct message *message,
                                  const struct block_deltas *deltas, int segment, uint64_t round) {
  const struct stripes *stripes = redundancy->stripes;
  struct comm *comm = redundancy->comm;
  int stripe = stripes_of_member(stripes, comm->rank, segment);
  struct span due = due_part(stripes, stripe, segment, round);
  if (due.bytes == 0)
    return message;
  /* A dead rank's shard can be rebuilt only if the deltas that reached its shares have no gaps. So
   * a block that spans segments sends each part only when the part before is acknowledged. */
  if (redundancy->acknowledged && message != redundancy->outgoing)
    redundancy_flush(redundancy);
  pack(redundancy, message, deltas, stripes_span(stripes, stripe, segment, REGION_MASTER), due);
  for (int share = 0; share < stripes->shares; share++) {
    struct mailbox *ack = &redundancy->acks[segment][share];
    int holder = stripes_rank(stripes, stripe, stripes->data + share);
    comm_send(comm, &redundancy->sends[segment][share], message, holder, TAG_REDUNDANCY);
    if (redundancy->acknowledged)
      comm_receive(comm, &ack->request, ack->message, 0, holder, TAG_RECEIPT);
  }
  uint8_t *end = message_payload(message) + message->bytes;
  struct message *next = message->gpu_buffer ? message + 1 : (struct message *)end;
  next->gpu_buffer = message->gpu_buffer ? end : NULL;
  return next;
}

/* Receives a delta of up to `capacity` bytes for each owned region, and applies it. */
static void receive_delta(struct redundancy *redundancy, int owner, int segment, int share,
                          uint64_t capacity) {
  struct comm *comm = redundancy->comm;
  struct message *message = redundancy->incoming;
  enum activity before = stopwatch_switch(redundancy->server->ctx.watch, ACTIVITY_COMM);
  bool intact = comm_receive_now(comm, message, OWNED_REGIONS * capacity, owner, TAG_REDUNDANCY);
  stopwatch_switch(redundancy->server->ctx.watch, before);

  struct region_range parts = redundancy->parts;
  uint64_t bytes = intact ? message->bytes / (uint64_t)parts.count : 0;
  for (int i = 0; i < parts.count; i++)
    apply_delta(redundancy, segment, share,
                (struct span){REGION_MASTER + parts.first + i, message->offset, bytes},
                message_payload(message) + (uint64_t)i * bytes);
  struct share_progress *applied = &redundancy->applied[segment][share];
  if (applied->step != comm->stamp.step)
    *applied = (struct share_progress){.step = comm->stamp.step};
  applied->has_gaps |= bytes > 0 && (message->offset != applied->bytes || message->has_gaps);
  applied->bytes += bytes;
}

/* Every rank receives segment by segment, and sends a segment's delta before it waits for anything
 * of that segment or a later one. So no ranks can wait for each other in a circle. */
void redundancy_exchange(struct redundancy *redundancy, uint64_t round, struct span updated,
                         struct region_range parts) {
  const struct stripes *stripes = redundancy->stripes;
  struct comm *comm = redundancy->comm;
  redundancy->parts = parts;
  if (stripes->shares == 0)
    return;
  struct block_deltas deltas = take_deltas(redundancy, round, updated);
  struct message *room = redundancy->outgoing;
  int sent = 0; /* segments */
  redundancy_flush(redundancy);
  for (int segment = 0; segment < stripes->data; segment++) {
    /* Whatever needs no acknowledgement first is sent at once. */
    while (sent < stripes->data &&
           (sent <= segment || !redundancy->acknowledged || room == redundancy->outgoing))
      room = send_delta(redundancy, room, &deltas, sent++, round);
    for (int share = 0; share < stripes->shares; share++) {
      int stripe = stripes_of_member(stripes, comm->rank, stripes->data + share);
      int owner = stripes_rank(stripes, stripe, segment);
      uint64_t bytes = due_part(stripes, stripe, segment, round).bytes;
      if (bytes > 0)
        receive_delta(redundancy, owner, segment, share, bytes);
      if (bytes > 0 && redundancy->acknowledged)
        comm_send_now(comm, &(struct message){0}, owner, TAG_RECEIPT);
    }
  }
}

/* The region starts as zeros, so a block's contents are its first delta. */
void redundancy_fill(struct redundancy *redundancy) {
  const struct shard_map *map = redundancy->stripes->map;
  struct region *master = &redundancy->server->ctx.memory->regions[REGION_MASTER];
  uint64_t rounds = redundancy->stripes->shares ? shards_rounds(map) : 0;
  for (uint64_t round = 0; round < rounds; round++) {
    struct block block = shards_owned_block(map, redundancy->comm->rank, round);
    struct span loaded = {REGION_MASTER, block.owned_offset, block.bytes};
    for (int i = 0; loaded.bytes > 0 && i < map->owned_regions; i++)
      if (!redundancy->device->load(master + i, loaded.offset, loaded.bytes, false,
                                    redundancy->deltas[i]))
        loaded.bytes = 0;
    redundancy_exchange(redundancy, round, loaded, (struct region_range){0, map->owned_regions});
  }
  redundancy_flush(redundancy);
  memset(redundancy->applied, 0, sizeof redundancy->applied);
  redundancy->retained[0].step = redundancy->retained[1].step = 0;
}

void redundancy_resend(struct redundancy *redundancy, int stripe, int segment, int share,
                       uint64_t applied) {
  const struct stripes *stripes = redundancy->stripes;
  struct comm *comm = redundancy->comm;
  struct span whole = stripes_span(stripes, stripe, segment, REGION_MASTER);
  struct span lacking = {REGION_MASTER, whole.offset + applied, whole.bytes - applied};
  int holder = stripes_rank(stripes, stripe, stripes->data + share);
  for (size_t i = 0; i < COUNT_OF(redundancy->retained); i++) {
    const struct block_deltas *deltas = &redundancy->retained[i];
    if (comm->rank == holder) {
      receive_delta(redundancy, stripes_rank(stripes, stripe, segment), segment, share,
                    shards_largest_block(stripes->map));
    } else {
      pack(redundancy, redundancy->incoming, deltas, whole,
           deltas->step == comm->stamp.step ? lacking : (struct span){0});
      comm_send_now(comm, redundancy->incoming, holder, TAG_REDUNDANCY);
    }
  }
}
