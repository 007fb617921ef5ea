#include "memory/host/bandwidth_kernels.h"

#include <stdatomic.h>
#include <string.h>

#include "base/numbers.h"

/* Within this much, a sum of small whole numbers stays exact in single precision. */
#define MOST_AT_ONCE_BYTES (16 * MIB)

const char *const plain_kind_names[] = {"read", "sum", "copy", "triad", "update", NULL};

static const struct plain_kernels *const by_isa[ISA_COUNT] = {ISA_EACH(plain_kernels)};

static const struct {
  uint64_t arrays, accesses;
} shapes[PLAIN_KINDS] = {[PLAIN_READ] = {1, 1},
                         [PLAIN_SUM] = {1, 1},
                         [PLAIN_COPY] = {2, 2},
                         [PLAIN_TRIAD] = {3, 3},
                         [PLAIN_UPDATE] = {1, 2}};

bool plain_can_bypass(enum isa isa, enum plain_kind kind) {
  return by_isa[isa]->can_bypass && shapes[kind].arrays > 1;
}

struct plain_flow plain_flow_over(enum isa isa, enum plain_kind kind, bool bypass, void *buffer,
                                  uint64_t bytes) {
  uint64_t units = bytes / shapes[kind].arrays / PLAIN_UNIT_BYTES;
  return (struct plain_flow){.kernels = by_isa[isa],
                             .kind = kind,
                             .bypass = bypass,
                             .buffer = buffer,
                             .array_bytes = units * PLAIN_UNIT_BYTES};
}

uint64_t plain_pass_bytes(const struct plain_flow *flow) {
  return flow->array_bytes * shapes[flow->kind].accesses;
}

uint64_t plain_left_in_pass(const struct plain_flow *flow) {
  return flow->at ? (flow->array_bytes - flow->at) * shapes[flow->kind].accesses : 0;
}

static void run_kernel(struct plain_flow *flow, uint64_t bytes) {
  const struct plain_kernels *kernels = flow->kernels;
  uint8_t *first = flow->buffer + flow->at;
  uint64_t apart = flow->array_bytes;
  if (flow->kind == PLAIN_READ)
    flow->so_far.parity ^= kernels->read(first, bytes);
  else if (flow->kind == PLAIN_SUM)
    flow->so_far.sum += kernels->sum(first, bytes);
  else if (flow->kind == PLAIN_COPY)
    kernels->copy(first + apart, first, bytes, flow->bypass);
  else if (flow->kind == PLAIN_TRIAD)
    kernels->triad(first + 2 * apart, first, first + apart, bytes, flow->bypass);
  else
    kernels->update(first, bytes);
}

static void end_pass(struct plain_flow *flow) {
  flow->wrong_passes +=
      flow->so_far.parity != flow->expected.parity || flow->so_far.sum != flow->expected.sum;
  flow->so_far = (struct plain_outcome){0};
  flow->at = 0;
  flow->passes++;
}

uint64_t plain_advance(struct plain_flow *flow, uint64_t bytes) {
  uint64_t accesses = shapes[flow->kind].accesses;
  uint64_t distance = round_up(divide_up(bytes, accesses), PLAIN_UNIT_BYTES);
  for (uint64_t left = distance; left > 0;) {
    uint64_t part = min_u64(min_u64(left, MOST_AT_ONCE_BYTES), flow->array_bytes - flow->at);
    run_kernel(flow, part);
    left -= part;
    flow->at += part;
    if (flow->at == flow->array_bytes)
      end_pass(flow);
  }
  if (flow->bypass) /* a write that is still on its way has not been paid for */
    atomic_thread_fence(memory_order_seq_cst);
  return distance * accesses;
}

uint64_t plain_pass(enum isa isa, enum plain_kind kind, bool bypass, void *buffer, size_t bytes) {
  struct plain_flow flow = plain_flow_over(isa, kind, bypass, buffer, bytes);
  return plain_advance(&flow, plain_pass_bytes(&flow));
}

void plain_copy_past_cache(void *to, const void *from, size_t bytes) {
  const struct plain_kernels *kernels = by_isa[isa_best()];
  size_t head = min_u64(bytes, -(uintptr_t)to % 64);
  size_t body = kernels->can_bypass ? (bytes - head) / PLAIN_UNIT_BYTES * PLAIN_UNIT_BYTES : 0;
  memcpy(to, from, head);
  kernels->copy((uint8_t *)to + head, (const uint8_t *)from + head, body, true);
  memcpy((uint8_t *)to + head + body, (const uint8_t *)from + head + body, bytes - head - body);
}
