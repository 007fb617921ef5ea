#include "memory/host/bandwidth_kernels.h"

#include <stdatomic.h>
#include <string.h>

#include "base/numbers.h"

/* The most that one kernel call covers. Up to here, a sum of small whole numbers stays exact in
 * single precision. */
#define MAX_CALL_BYTES (16 * MIB)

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

uint64_t plain_pass_bytes(const struct plain_flow *loop) {
  return loop->array_bytes * shapes[loop->kind].accesses;
}

uint64_t plain_left_in_pass(const struct plain_flow *loop) {
  return loop->at ? (loop->array_bytes - loop->at) * shapes[loop->kind].accesses : 0;
}

static void run_kernel(struct plain_flow *loop, uint64_t bytes) {
  const struct plain_kernels *kernels = loop->kernels;
  uint8_t *first = loop->buffer + loop->at;
  uint64_t apart = loop->array_bytes;
  if (loop->kind == PLAIN_READ)
    loop->so_far.parity ^= kernels->read(first, bytes);
  else if (loop->kind == PLAIN_SUM)
    loop->so_far.sum += kernels->sum(first, bytes);
  else if (loop->kind == PLAIN_COPY)
    kernels->copy(first + apart, first, bytes, loop->bypass);
  else if (loop->kind == PLAIN_TRIAD)
    kernels->triad(first + 2 * apart, first, first + apart, bytes, loop->bypass);
  else
    kernels->update(first, bytes);
}

static void end_pass(struct plain_flow *loop) {
  loop->wrong_passes +=
      loop->so_far.parity != loop->expected.parity || loop->so_far.sum != loop->expected.sum;
  loop->so_far = (struct plain_outcome){0};
  loop->at = 0;
  loop->passes++;
}

uint64_t plain_advance(struct plain_flow *loop, uint64_t bytes) {
  uint64_t accesses = shapes[loop->kind].accesses;
  uint64_t distance = round_up(divide_up(bytes, accesses), PLAIN_UNIT_BYTES);
  for (uint64_t left = distance; left > 0;) {
    uint64_t part = min_u64(min_u64(left, MAX_CALL_BYTES), loop->array_bytes - loop->at);
    run_kernel(loop, part);
    left -= part;
    loop->at += part;
    if (loop->at == loop->array_bytes)
      end_pass(loop);
  }
  if (loop->bypass) /* stores that are still in flight must count towards the caller's time */
    atomic_thread_fence(memory_order_seq_cst);
  return distance * accesses;
}

uint64_t plain_pass(enum isa isa, enum plain_kind kind, bool bypass, void *buffer, size_t bytes) {
  struct plain_flow loop = plain_flow_over(isa, kind, bypass, buffer, bytes);
  return plain_advance(&loop, plain_pass_bytes(&loop));
}

void plain_copy_past_cache(void *to, const void *from, size_t bytes) {
  const struct plain_kernels *kernels = by_isa[isa_best()];
  size_t head = min_u64(bytes, -(uintptr_t)to % 64);
  size_t body = kernels->can_bypass ? (bytes - head) / PLAIN_UNIT_BYTES * PLAIN_UNIT_BYTES : 0;
  memcpy(to, from, head);
  kernels->copy((uint8_t *)to + head, (const uint8_t *)from + head, body, true);
  memcpy((uint8_t *)to + head + body, (const uint8_t *)from + head + body, bytes - head - body);
}
