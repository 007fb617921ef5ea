#include "fault/recover/reconstruct.h"

#include <isa-l/crc64.h>
#include <isa-l/erasure_code.h>
#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "memory/bf16.h"

/* A message holds a chunk of data, then a byte for each granule that says whether it is good. */
enum { CHUNK_BYTES = 128 * 1024, CAPACITY = CHUNK_BYTES + CHUNK_BYTES / GRANULE_BYTES };

/* How to make the target from some of the sources. */
struct recipe {
  uint32_t good; /* the sources that it was worked out for, a bit each */
  bool possible, copies;
  int chosen[MAX_STRIPE_DATA];
  uint8_t tables[32 * MAX_STRIPE_DATA];
};

void courier_allocate(struct courier *courier, int most_sources, struct comm *comm,
                      struct memory *memory, struct arena *arena) {
  *courier = (struct courier){.comm = comm, .memory = memory};
  for (int i = 0; i < most_sources; i++)
    courier->messages[i] = message_take(arena, CAPACITY);
  courier->outgoing = message_take(arena, CAPACITY);
}

static uint64_t checksum_of(const struct message *message) {
  return crc64_ecma_refl(0, message->payload, message->bytes);
}

static bool load_source(struct courier *courier, const struct transfer_end *source, uint64_t start,
                        uint64_t bytes, uint8_t *out) {
  return start >= source->stale_bytes &&
         bf16_load(&courier->memory->regions[source->span.region],
                   source->span.offset + (start << source->narrowed), bytes << source->narrowed,
                   source->narrowed, out);
}

static void pack(struct courier *courier, const struct transfer_end *source, uint64_t start,
                 uint64_t bytes, struct message *message) {
  uint8_t *good = message->payload + bytes;
  bool whole = start + bytes <= source->span.bytes &&
               load_source(courier, source, start, bytes, message->payload);
  memset(good, true, bytes / GRANULE_BYTES);
  for (uint64_t at = 0; !whole && at < bytes; at += GRANULE_BYTES, good++) {
    bool padding = start + at >= source->span.bytes;
    *good =
        padding || load_source(courier, source, start + at, GRANULE_BYTES, message->payload + at);
    if (padding || !*good)
      memset(message->payload + at, 0, GRANULE_BYTES);
  }
  message->intact = true;
  message->bytes = bytes + bytes / GRANULE_BYTES;
  message->checksum = checksum_of(message);
}

static void work_out(struct recipe *recipe, const struct transfer *transfer, uint32_t good) {
  uint8_t rows[MAX_STRIPE_DATA * MAX_STRIPE_DATA];
  uint8_t inverse[MAX_STRIPE_DATA * MAX_STRIPE_DATA];
  uint8_t coefficients[MAX_STRIPE_DATA] = {0};
  int unknowns = transfer->unknowns;
  int count = 0;
  *recipe = (struct recipe){.good = good};
  for (int i = 0; i < transfer->source_count && count < unknowns; i++) {
    if (good >> i & 1) {
      memcpy(rows + count * unknowns, transfer->sources[i].row, (size_t)unknowns);
      recipe->chosen[count++] = i;
    }
  }
  recipe->possible = count == unknowns && gf_invert_matrix(rows, inverse, unknowns) == 0;
  for (int i = 0; recipe->possible && i < unknowns * unknowns; i++)
    coefficients[i % unknowns] ^= gf_mul(transfer->target.row[i / unknowns], inverse[i]);
  recipe->copies = unknowns == 1 && coefficients[0] == 1;
  ec_init_tables(unknowns, 1, coefficients, recipe->tables);
}

/* The sources that are sound at a granule, a bit each. None if the target has no need of them. */
static uint32_t good_at(const struct courier *courier, const struct transfer *transfer,
                        struct span span, uint32_t arrived, uint64_t at) {
  uint32_t good = 0;
  for (int i = 0; i < transfer->source_count; i++)
    good |= (uint32_t)(arrived >> i & 1 &&
                       courier->messages[i]->payload[span.bytes + at / GRANULE_BYTES])
            << i;
  return region_is_lost(&courier->memory->regions[span.region], span.offset + at) ? good : 0;
}

/* Whether good_at() is `arrived` all through the span, as it is when a whole shard is rebuilt. */
static bool is_uniform(const struct courier *courier, const struct transfer *transfer,
                       struct span span, uint32_t arrived) {
  for (int i = 0; i < transfer->source_count; i++)
    if (arrived >> i & 1 &&
        memchr(courier->messages[i]->payload + span.bytes, false, span.bytes / GRANULE_BYTES))
      return false;
  return region_is_all_lost(&courier->memory->regions[span.region], span.offset, span.bytes);
}

/* From `at` to `end` in the span. */
static void follow(struct courier *courier, const struct transfer *transfer, struct recipe *recipe,
                   struct span span, uint64_t at, uint64_t end) {
  _Alignas(64) uint8_t piece[PIECE_BYTES];
  uint8_t *inputs[MAX_STRIPE_DATA] = {0};
  for (int i = 0; i < transfer->unknowns; i++)
    inputs[i] = courier->messages[recipe->chosen[i]]->payload + at;
  if (!recipe->copies)
    ec_encode_data((int)(end - at), transfer->unknowns, 1, recipe->tables, inputs,
                   (uint8_t *[]){piece});
  region_store(&courier->memory->regions[span.region], span.offset + at, end - at,
               recipe->copies ? inputs[0] : piece);
}

static void mend(struct courier *courier, const struct transfer *transfer, struct span span,
                 uint32_t arrived) {
  struct recipe recipe = {0};
  bool uniform = is_uniform(courier, transfer, span, arrived);
  for (uint64_t at = 0, end = 0; at < span.bytes; at = end) {
    uint32_t good = good_at(courier, transfer, span, arrived, at);
    uint64_t limit = min_u64(span.bytes, at + PIECE_BYTES);
    for (end = uniform ? limit : at + GRANULE_BYTES;
         end < limit && good_at(courier, transfer, span, arrived, end) == good;)
      end += GRANULE_BYTES;
    if (good != recipe.good)
      work_out(&recipe, transfer, good);
    if (recipe.possible)
      follow(courier, transfer, &recipe, span, at, end);
  }
}

void courier_verify(struct courier *courier, struct span span) {
  uint64_t since_ns = clock_now_ns();
  region_check(&courier->memory->regions[span.region], span.offset, span.bytes);
  courier->verify_ns += clock_now_ns() - since_ns;
}

static bool is_whole(struct courier *courier, const struct message *message) {
  uint64_t since_ns = clock_now_ns();
  bool whole = checksum_of(message) == message->checksum;
  courier->verify_ns += clock_now_ns() - since_ns;
  return whole;
}

/* It travels while the next is packed. */
static void send_chunk(struct courier *courier, const struct message *message, int target) {
  if (!comm_wait(courier->comm, &courier->sending))
    return;
  message_copy(courier->outgoing, message);
  comm_send(courier->comm, &courier->sending, courier->outgoing, target, TAG_REPAIR);
}

void reconstruct_run(struct courier *courier, const struct transfer *transfer) {
  struct comm *comm = courier->comm;
  const struct transfer_end *target = &transfer->target;
  for (uint64_t start = 0; start < target->span.bytes && comm_ok(comm); start += CHUNK_BYTES) {
    struct span chunk = {target->span.region, target->span.offset + start,
                         min_u64(CHUNK_BYTES, target->span.bytes - start)};
    uint32_t arrived = 0;
    for (int i = 0; i < transfer->source_count; i++) {
      struct message *message = courier->messages[i];
      int source = transfer->sources[i].rank;
      if (source == comm->rank)
        pack(courier, &transfer->sources[i], start, chunk.bytes, message);
      if (source == comm->rank && target->rank != comm->rank)
        send_chunk(courier, message, target->rank);
      if (target->rank == comm->rank &&
          (source == comm->rank || comm_receive_now(comm, message, CAPACITY, source, TAG_REPAIR)))
        arrived |= (uint32_t)is_whole(courier, message) << i;
    }
    if (target->rank == comm->rank) {
      mend(courier, transfer, chunk, arrived);
      courier_verify(courier, chunk);
    }
    comm_poll(comm);
  }
  comm_wait(comm, &courier->sending);
}
