#include "comm/exchange_benchmark.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/numbers.h"

enum { PIECE_FLOATS = 4096, WEIGHTS = 61 };

const char *const exchange_pattern_names[] = {"p2p",       "push",          "pull",
                                              "allreduce", "mpi_allreduce", NULL};

struct part {
  uint64_t first, count;
};

static int workers(const struct exchange_layout *layout) {
  return layout->ranks - layout->servers;
}

static int first_owner(const struct exchange_layout *layout) {
  return layout->servers ? workers(layout) : 0;
}

static uint64_t owners(const struct exchange_layout *layout) {
  return (uint64_t)(layout->ranks - first_owner(layout));
}

/* Empty for a rank that owns nothing. */
static struct part part_of(const struct exchange_layout *layout, uint64_t floats, int rank) {
  if (rank < first_owner(layout))
    return (struct part){0, 0};
  uint64_t index = (uint64_t)(rank - first_owner(layout));
  uint64_t first = share_start(floats, owners(layout), index);
  return (struct part){first, share_start(floats, owners(layout), index + 1) - first};
}

void exchange_allocate(struct exchange *exchange, struct exchange_layout layout,
                       uint64_t most_bytes, struct arena *arena) {
  uint64_t floats = most_bytes / sizeof(float);
  uint64_t owned = part_of(&layout, floats, layout.rank).count;
  exchange->layout = layout;
  exchange->mine = arena_alloc(arena, floats, sizeof(float));
  exchange->result = arena_alloc(arena, floats, sizeof(float));
  exchange->inbox = arena_alloc(arena, (uint64_t)workers(&layout) * owned, sizeof(float));
  exchange->sends = arena_alloc(arena, (uint64_t)layout.ranks, sizeof(struct request));
  exchange->receives = arena_alloc(arena, (uint64_t)layout.ranks, sizeof(struct request));
}

bool exchange_is_possible(const struct exchange *exchange, enum exchange_pattern pattern,
                          uint64_t bytes) {
  if (pattern == EXCHANGE_MPI_ALLREDUCE)
    return exchange->layout.servers == 0 && link_is_native(&exchange->comm->link);
  return pattern == EXCHANGE_P2P || bytes / sizeof(float) >= owners(&exchange->layout);
}

/* A rank's data is a base that all ranks share, plus a slope times the rank's weight. So this also
 * gives the sum of the data of `terms` ranks, whose weights add up to `weight`. */
static float value_at(uint64_t index, int terms, int weight) {
  uint32_t bits = (uint32_t)(index + 1) * UINT32_C(0x9e3779b1);
  bits = (bits ^ bits >> 15) * UINT32_C(0x85ebca6b);
  return (float)(terms * (int)(1 + (bits >> 24)) + weight * (int)(1 + (bits >> 22 & 3)));
}

void exchange_prepare(struct exchange *exchange, enum exchange_pattern pattern, uint64_t bytes) {
  const struct exchange_layout *layout = &exchange->layout;
  exchange->pattern = pattern;
  exchange->floats = bytes / sizeof(float);
  for (uint64_t i = 0; i < exchange->floats; i++) {
    exchange->mine[i] = value_at(i, 1, layout->rank % WEIGHTS);
    exchange->result[i] = NAN;
  }
  uint64_t owned = part_of(layout, exchange->floats, layout->rank).count;
  for (int worker = 0; worker < workers(layout); worker++) {
    memset(exchange->inbox + (uint64_t)worker * owned, 0xff, owned * sizeof(float));
    comm_poll(exchange->comm);
  }
}

/* A wait that slept would slow a transport which moves data only while it is polled. */
static void await(struct exchange *exchange, struct request *request) {
  for (uint64_t since_ns = 0; !comm_test(exchange->comm, request) && comm_ok(exchange->comm);)
    comm_idle(exchange->comm, exchange->spins, &since_ns);
}

static int rank_in_comm(const struct exchange *exchange, int rank) {
  return exchange->members ? exchange->members[rank] : rank;
}

static void send_to(struct exchange *exchange, int rank, const float *data, uint64_t count,
                    enum tag tag) {
  comm_send_bytes(exchange->comm, &exchange->sends[rank], data, count * sizeof *data,
                  rank_in_comm(exchange, rank), tag);
}

static void receive_from(struct exchange *exchange, int rank, float *data, uint64_t count,
                         enum tag tag) {
  comm_receive_bytes(exchange->comm, &exchange->receives[rank], data, count * sizeof *data,
                     rank_in_comm(exchange, rank), tag);
}

static void ping_pong(struct exchange *exchange) {
  int rank = exchange->layout.rank;
  int other = rank == 0 ? exchange->peer : 0;
  if (rank != 0 && rank != exchange->peer)
    return;
  receive_from(exchange, other, exchange->result, exchange->floats, TAG_FORWARD);
  if (rank != 0)
    await(exchange, &exchange->receives[other]);
  send_to(exchange, other, rank == 0 ? exchange->mine : exchange->result, exchange->floats,
          TAG_FORWARD);
  await(exchange, &exchange->sends[other]);
  await(exchange, &exchange->receives[other]);
}

static const float *contribution(const struct exchange *exchange, int worker, struct part own) {
  return worker == exchange->layout.rank ? exchange->mine + own.first
                                         : exchange->inbox + (uint64_t)worker * own.count;
}

static void add_up(struct exchange *exchange) {
  struct part own = part_of(&exchange->layout, exchange->floats, exchange->layout.rank);
  for (uint64_t at = 0; at < own.count; at += PIECE_FLOATS) {
    uint64_t count = min_u64(PIECE_FLOATS, own.count - at);
    float *sum = exchange->result + own.first + at;
    memcpy(sum, contribution(exchange, 0, own) + at, count * sizeof *sum);
    for (int worker = 1; worker < workers(&exchange->layout); worker++)
      exchange->add(sum, contribution(exchange, worker, own) + at, count);
    if (count == PIECE_FLOATS)
      comm_poll(exchange->comm);
  }
}

/* What one rank sends another: gradients go from workers to owners, and weights the other way. */
static struct part part_sent(const struct exchange *exchange, enum tag tag, int from, int to) {
  int worker = tag == TAG_GRADIENTS ? from : to;
  int owner = tag == TAG_GRADIENTS ? to : from;
  if (from == to || worker >= workers(&exchange->layout))
    return (struct part){0, 0};
  return part_of(&exchange->layout, exchange->floats, owner);
}

/* Pushes gradients into the inbox, or pulls weights into the result. Each rank first sends to the
 * rank after it, so that they do not all begin with the same one. */
static void move_parts(struct exchange *exchange, enum tag tag, const float *source) {
  int rank = exchange->layout.rank, ranks = exchange->layout.ranks;
  for (int from = 0; from < ranks; from++) {
    struct part part = part_sent(exchange, tag, from, rank);
    float *into = tag == TAG_GRADIENTS ? exchange->inbox + (uint64_t)from * part.count
                                       : exchange->result + part.first;
    if (part.count > 0)
      receive_from(exchange, from, into, part.count, tag);
  }
  for (int to = (rank + 1) % ranks; to != rank; to = (to + 1) % ranks) {
    struct part part = part_sent(exchange, tag, rank, to);
    if (part.count > 0)
      send_to(exchange, to, source + part.first, part.count, tag);
  }
  for (int other = 0; other < ranks; other++) {
    await(exchange, &exchange->receives[other]);
    await(exchange, &exchange->sends[other]);
  }
}

void exchange_round(struct exchange *exchange) {
  enum exchange_pattern pattern = exchange->pattern;
  if (pattern == EXCHANGE_P2P)
    ping_pong(exchange);
  if (pattern == EXCHANGE_PUSH || pattern == EXCHANGE_ALLREDUCE) {
    move_parts(exchange, TAG_GRADIENTS, exchange->mine);
    add_up(exchange);
  }
  if (pattern == EXCHANGE_PULL || pattern == EXCHANGE_ALLREDUCE)
    move_parts(exchange, TAG_WEIGHTS, pattern == EXCHANGE_PULL ? exchange->mine : exchange->result);
  if (pattern == EXCHANGE_MPI_ALLREDUCE) {
    comm_start_float_sum(exchange->comm, exchange->sends, exchange->mine, exchange->result,
                         exchange->floats);
    await(exchange, exchange->sends);
  }
}

static bool check_part(const struct exchange *exchange, struct part part, int terms, int weight,
                       struct error *error) {
  for (uint64_t i = part.first; i < part.first + part.count; i++)
    if (exchange->result[i] != value_at(i, terms, weight))
      return fail_system(error, "%s of %" PRIu64 " floats left %g at index %" PRIu64 ", not %g",
                         exchange_pattern_names[exchange->pattern], exchange->floats,
                         exchange->result[i], i, value_at(i, terms, weight));
  return true;
}

bool exchange_verify(const struct exchange *exchange, struct error *error) {
  const struct exchange_layout *layout = &exchange->layout;
  struct part part = {0, exchange->floats};
  if (exchange->pattern == EXCHANGE_P2P)
    return (layout->rank != 0 && layout->rank != exchange->peer) ||
           check_part(exchange, part, 1, 0, error);
  if (exchange->pattern == EXCHANGE_PULL) {
    for (int owner = 0; owner < layout->ranks; owner++)
      if (!check_part(exchange, part_sent(exchange, TAG_WEIGHTS, owner, layout->rank), 1,
                      owner % WEIGHTS, error))
        return false;
    return true;
  }
  if (exchange->pattern == EXCHANGE_PUSH || layout->rank >= workers(layout))
    part = part_of(layout, exchange->floats, layout->rank);
  int weight = 0;
  for (int worker = 0; worker < workers(layout); worker++)
    weight += worker % WEIGHTS;
  return check_part(exchange, part, workers(layout), weight, error);
}

double exchange_bus_factor(enum exchange_pattern pattern, int ranks, int servers) {
  double one_way =
      servers ? fmax(1, (double)(ranks - servers) / servers) : (double)(ranks - 1) / ranks;
  if (pattern == EXCHANGE_P2P)
    return 1;
  return pattern == EXCHANGE_PUSH || pattern == EXCHANGE_PULL ? one_way : 2 * one_way;
}
