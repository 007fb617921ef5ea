#include "comm/ps/group_collectives.h"

#include "base/random.h"
#include "memory/bf16.h"

enum { CHUNK_BYTES = 128 * 1024 };

void collective_buffers_allocate(struct collective_buffers *buffers, const struct ps_context *ctx,
                                 struct arena *arena) {
  *buffers = (struct collective_buffers){.ctx = *ctx};
  buffers->loaded = message_alloc(arena, CHUNK_BYTES);
  buffers->outgoing.message = message_alloc(arena, CHUNK_BYTES);
  buffers->incoming.message = message_alloc(arena, CHUNK_BYTES);
  buffers->total = arena_alloc(arena, 2, CHUNK_BYTES);
  buffers->term = arena_alloc(arena, 2, CHUNK_BYTES);
}

/* One member's side of one collective. */
struct transfer {
  struct collective_buffers *buffers;
  struct collective op;
  bool intact;
};

/* A member's part of the window, counted from the start of the window. */
static struct range part_of(const struct collective *op, int member) {
  uint64_t grains = op->bytes / op->grain;
  uint64_t members = (uint64_t)op->group.count;
  uint64_t first = op->grain * share_start(grains, members, (uint64_t)member);
  uint64_t end = op->grain * share_start(grains, members, (uint64_t)member + 1);
  first = min_u64(max_u64(first, op->window.first), op->window.end);
  end = min_u64(max_u64(end, op->window.first), op->window.end);
  return (struct range){first - op->window.first, end - op->window.first};
}

/* The chunk that begins `at` bytes into a member's part. It is empty past the end of the part. */
static struct range chunk_of(const struct collective *op, int member, uint64_t at) {
  struct range part = part_of(op, member);
  uint64_t first = min_u64(part.end, part.first + at);
  return (struct range){first, min_u64(part.end, first + CHUNK_BYTES)};
}

/* No part is longer than the first of the whole buffer. */
static uint64_t longest_part(const struct collective *op) {
  uint64_t grains = divide_up(op->bytes / op->grain, (uint64_t)op->group.count);
  return min_u64(grains * op->grain, range_length(op->window));
}

static int member_after(const struct collective *op, int places) {
  return (op->group.index + places + op->group.count) % op->group.count;
}

/* Loads the input's bytes from `at` into the message `loaded`. */
static void load_chunk(struct transfer *transfer, uint64_t at, uint64_t bytes) {
  struct memory *memory = transfer->buffers->ctx.memory;
  struct operand input = transfer->op.input;
  struct message *message = transfer->buffers->loaded;
  if (transfer->intact && bytes > 0) {
    transfer->intact =
        bf16_load(&memory->regions[input.region], input.offset + (at << input.widened),
                  bytes << input.widened, input.widened, message->payload);
    memory->collective_bytes += bytes << input.widened;
  }
  message->intact = transfer->intact;
  message->bytes = bytes;
}

/* Stores what is already in the output's own format. */
static void store_values(struct transfer *transfer, uint64_t at, uint64_t bytes,
                         const void *values) {
  struct memory *memory = transfer->buffers->ctx.memory;
  struct operand output = transfer->op.output;
  struct region *region = &memory->regions[output.region];
  uint64_t offset = output.offset + (at << output.widened);
  uint64_t before = region->moved_bytes;
  if (!transfer->intact || bytes == 0)
    return;
  if (transfer->op.accumulates)
    transfer->intact = region_add(region, offset, bytes << output.widened, values);
  else
    region_store(region, offset, bytes << output.widened, values);
  memory->collective_bytes += region->moved_bytes - before;
}

/* A message's values, widened if `widens`. */
static const void *values_of(struct transfer *transfer, const struct message *message,
                             bool widens) {
  if (!widens || !transfer->intact)
    return message->payload;
  bf16_widen(transfer->buffers->term, message->payload, message->bytes / sizeof(uint16_t));
  return transfer->buffers->term;
}

static void store_message(struct transfer *transfer, struct range chunk,
                          const struct message *message) {
  if (range_length(chunk) > 0)
    store_values(transfer, chunk.first, range_length(chunk),
                 values_of(transfer, message, transfer->op.output.widened));
}

/* Sends `outgoing` to the member `turn` places on, unless it is empty, and receives `chunk` of the
 * window from the member as many places back, unless that is empty. */
static void send_and_receive(struct transfer *transfer, int turn, struct range chunk) {
  struct collective_buffers *buffers = transfer->buffers;
  const struct collective *op = &transfer->op;
  struct comm *comm = buffers->ctx.comm;
  struct mailbox *incoming = &buffers->incoming;
  struct mailbox *outgoing = &buffers->outgoing;
  if (range_length(chunk) > 0)
    comm_receive_values(comm, incoming, range_length(chunk),
                        rank_group_member(&op->group, member_after(op, -turn)), op->tag,
                        (struct payload_source){op->id, op->window.first + chunk.first});
  if (outgoing->message->bytes > 0)
    comm_send(comm, &outgoing->request, outgoing->message,
              rank_group_member(&op->group, member_after(op, turn)), op->tag);
  if (range_length(chunk) > 0)
    transfer->intact &= comm_wait_receive(comm, &incoming->request, incoming->message);
  transfer->intact &= comm_wait(comm, &outgoing->request);
  comm_poll(comm);
}

/* This member's own part is stored from the message too, so that all get the same rounding. */
static void all_gather_chunk(struct transfer *transfer, uint64_t at) {
  struct collective_buffers *buffers = transfer->buffers;
  const struct collective *op = &transfer->op;
  struct range mine = chunk_of(op, op->group.index, at);
  load_chunk(transfer, at, range_length(mine));
  store_message(transfer, mine, buffers->loaded);
  if (op->group.count > 1)
    message_copy(buffers->outgoing.message, buffers->loaded);
  for (int turn = 1; turn < op->group.count; turn++) {
    struct range theirs = chunk_of(op, member_after(op, -turn), at);
    send_and_receive(transfer, turn, theirs);
    store_message(transfer, theirs, buffers->incoming.message);
  }
}

/* Loads the chunk of the input that is meant for another member. */
static void load_outgoing(struct transfer *transfer, int turn, uint64_t at) {
  struct range chunk = chunk_of(&transfer->op, member_after(&transfer->op, turn), at);
  load_chunk(transfer, chunk.first, range_length(chunk));
  message_copy(transfer->buffers->outgoing.message, transfer->buffers->loaded);
}

static void combine(float *restrict total, const float *restrict term, uint64_t count,
                    bool takes_max) {
  if (takes_max)
    for (uint64_t i = 0; i < count; i++)
      total[i] = term[i] > total[i] ? term[i] : total[i];
  else
    for (uint64_t i = 0; i < count; i++)
      total[i] += term[i];
}

static void reduce_scatter_chunk(struct transfer *transfer, uint64_t at) {
  struct collective_buffers *buffers = transfer->buffers;
  const struct collective *op = &transfer->op;
  bool bf16 = op->input.widened;
  struct range mine = chunk_of(op, op->group.index, at);
  uint64_t floats = (range_length(mine) << bf16) / sizeof(float);
  load_chunk(transfer, mine.first, range_length(mine));
  memcpy(buffers->total, values_of(transfer, buffers->loaded, bf16), floats * sizeof(float));
  for (int turn = 1; turn < op->group.count; turn++) {
    load_outgoing(transfer, turn, at);
    send_and_receive(transfer, turn, mine);
    if (transfer->intact && floats > 0)
      combine(buffers->total, values_of(transfer, buffers->incoming.message, bf16), floats,
              op->takes_max);
  }
  store_values(transfer, at, range_length(mine), buffers->total);
}

static void all_to_all_chunk(struct transfer *transfer, uint64_t at) {
  struct collective_buffers *buffers = transfer->buffers;
  const struct collective *op = &transfer->op;
  struct range mine = chunk_of(op, op->group.index, at);
  load_chunk(transfer, mine.first, range_length(mine));
  store_message(transfer, mine, buffers->loaded);
  for (int turn = 1; turn < op->group.count; turn++) {
    load_outgoing(transfer, turn, at);
    send_and_receive(transfer, turn, mine);
    store_message(transfer, chunk_of(op, member_after(op, -turn), at), buffers->incoming.message);
  }
}

static void for_each_chunk(struct transfer *transfer,
                           void (*work)(struct transfer *transfer, uint64_t at)) {
  struct comm *comm = transfer->buffers->ctx.comm;
  for (uint64_t at = 0; at < longest_part(&transfer->op) && comm_ok(comm); at += CHUNK_BYTES) {
    work(transfer, at);
    comm_poll(comm);
  }
}

/* A reduce-scatter into this member's part of the output, and an all-gather of those parts. */
static void all_reduce(struct transfer *transfer) {
  struct collective *op = &transfer->op;
  struct operand whole = op->output;
  op->output.offset += part_of(op, op->group.index).first << whole.widened;
  for_each_chunk(transfer, reduce_scatter_chunk);
  op->input = op->output;
  op->output = whole;
  op->id = random_at(op->id, 0);
  for_each_chunk(transfer, all_gather_chunk);
}

bool collective_run(struct collective_buffers *buffers, const struct collective *collective,
                    bool intact) {
  struct transfer transfer = {buffers, *collective, intact};
  enum activity before = stopwatch_switch(buffers->ctx.watch, ACTIVITY_COMM);
  if (collective->kind == COLLECTIVE_ALL_REDUCE)
    all_reduce(&transfer);
  else if (collective->kind == COLLECTIVE_ALL_GATHER)
    for_each_chunk(&transfer, all_gather_chunk);
  else if (collective->kind == COLLECTIVE_REDUCE_SCATTER)
    for_each_chunk(&transfer, reduce_scatter_chunk);
  else
    for_each_chunk(&transfer, all_to_all_chunk);
  stopwatch_switch(buffers->ctx.watch, before);
  return transfer.intact && comm_ok(buffers->ctx.comm);
}
