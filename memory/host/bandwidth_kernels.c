#include "memory/host/bandwidth_kernels.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

#include "base/numbers.h"

/* The most that one kernel call covers. Up to here, a sum of small whole numbers stays exact in
 * single precision. */
#define MAX_CALL_BYTES (16 * MIB)

const char *const bandwidth_kind_names[] = {"read", "sum", "copy", "triad", "update", NULL};

static const struct bandwidth_kernels *const by_isa[ISA_COUNT] = {ISA_EACH(bandwidth_kernels)};

static const struct {
  uint64_t arrays, accesses;
} shapes[BANDWIDTH_KINDS] = {[BANDWIDTH_READ] = {1, 1},
                             [BANDWIDTH_SUM] = {1, 1},
                             [BANDWIDTH_COPY] = {2, 2},
                             [BANDWIDTH_TRIAD] = {3, 3},
                             [BANDWIDTH_UPDATE] = {1, 2}};

bool bandwidth_can_bypass(enum isa isa, enum bandwidth_kind kind) {
  return by_isa[isa]->can_bypass && shapes[kind].arrays > 1;
}

struct bandwidth_loop bandwidth_loop_over(enum isa isa, enum bandwidth_kind kind, bool bypass,
                                          void *buffer, uint64_t bytes) {
  uint64_t units = bytes / shapes[kind].arrays / BANDWIDTH_UNIT_BYTES;
  return (struct bandwidth_loop){.kernels = by_isa[isa],
                                 .kind = kind,
                                 .bypass = bypass,
                                 .buffer = buffer,
                                 .array_bytes = units * BANDWIDTH_UNIT_BYTES};
}

uint64_t bandwidth_pass_bytes(const struct bandwidth_loop *loop) {
  return loop->array_bytes * shapes[loop->kind].accesses;
}

static void run_kernel(struct bandwidth_loop *loop, uint64_t bytes) {
  const struct bandwidth_kernels *kernels = loop->kernels;
  uint8_t *first = loop->buffer + loop->at;
  uint64_t apart = loop->array_bytes;
  if (loop->kind == BANDWIDTH_READ)
    loop->so_far.parity ^= kernels->read(first, bytes);
  else if (loop->kind == BANDWIDTH_SUM)
    loop->so_far.sum += kernels->sum(first, bytes);
  else if (loop->kind == BANDWIDTH_COPY)
    kernels->copy(first + apart, first, bytes, loop->bypass);
  else if (loop->kind == BANDWIDTH_TRIAD)
    kernels->triad(first + 2 * apart, first, first + apart, bytes, loop->bypass);
  else
    kernels->update(first, bytes);
}

static void end_pass(struct bandwidth_loop *loop) {
  loop->wrong_passes +=
      loop->so_far.parity != loop->expected.parity || loop->so_far.sum != loop->expected.sum;
  loop->so_far = (struct bandwidth_outcome){0};
  loop->at = 0;
  loop->passes++;
}

uint64_t bandwidth_advance(struct bandwidth_loop *loop, uint64_t bytes) {
  uint64_t accesses = shapes[loop->kind].accesses;
  uint64_t distance = round_up(divide_up(bytes, accesses), BANDWIDTH_UNIT_BYTES);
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

void bandwidth_copy_nontemporal(void *to, const void *from, size_t bytes) {
  const struct bandwidth_kernels *kernels = by_isa[isa_best()];
  size_t head = min_u64(bytes, -(uintptr_t)to % 64);
  size_t body =
      kernels->can_bypass ? (bytes - head) / BANDWIDTH_UNIT_BYTES * BANDWIDTH_UNIT_BYTES : 0;
  memcpy(to, from, head);
  kernels->copy((uint8_t *)to + head, (const uint8_t *)from + head, body, true);
  memcpy((uint8_t *)to + head + body, (const uint8_t *)from + head + body, bytes - head - body);
}

/* The rest verifies the kernels' work. The input data is a function of position, and the expected
 * results are computed without the kernels. */

enum { KEEPALIVE_BYTES = 1 << 20 };

union unit {
  uint64_t words[BANDWIDTH_UNIT_BYTES / sizeof(uint64_t)];
  float floats[BANDWIDTH_UNIT_BYTES / sizeof(float)];
};

static uint64_t word_at(uint64_t index) {
  uint64_t word = (index + 1) * UINT64_C(0x9e3779b97f4a7c15);
  return (word ^ word >> 32) * UINT64_C(0xd6e8feb86659fd93);
}

/* A whole number from 1 to 16. Sums of these are exact in any order, and change if one is left out.
 */
static float float_at(uint64_t index) {
  uint32_t bits = (uint32_t)index * UINT32_C(0x9e3779b1);
  return (float)(int32_t)(1 + ((bits ^ bits >> 15) * UINT32_C(0x85ebca6b) >> 28));
}

static uint64_t buffer_bytes(const struct bandwidth_loop *loop) {
  return loop->array_bytes * shapes[loop->kind].arrays;
}

/* The bytes that the kernel reads. Any output array follows them. */
static uint64_t input_bytes(const struct bandwidth_loop *loop) {
  return max_u64(loop->array_bytes, buffer_bytes(loop) - loop->array_bytes);
}

/* What must be at `offset` in the buffer, after the passes so far. */
static void make_unit(const struct bandwidth_loop *loop, uint64_t offset, union unit *unit) {
  bool is_output = offset >= input_bytes(loop);
  uint64_t source = is_output ? offset - input_bytes(loop) : offset;
  uint64_t added = loop->kind == BANDWIDTH_UPDATE ? loop->passes : 0;
  if (loop->kind == BANDWIDTH_SUM || loop->kind == BANDWIDTH_TRIAD)
    for (uint64_t i = 0; i < COUNT_OF(unit->floats); i++)
      unit->floats[i] = float_at(source / sizeof(float) + i);
  else
    for (uint64_t i = 0; i < COUNT_OF(unit->words); i++)
      unit->words[i] = word_at(source / sizeof(uint64_t) + i) + added;
  if (loop->kind == BANDWIDTH_TRIAD && is_output)
    for (uint64_t i = 0; i < COUNT_OF(unit->floats); i++)
      unit->floats[i] +=
          BANDWIDTH_SCALE * float_at((source + loop->array_bytes) / sizeof(float) + i);
}

static void expect(struct bandwidth_loop *loop, const union unit *unit) {
  int32_t sum = 0;
  if (loop->kind == BANDWIDTH_READ)
    for (uint64_t i = 0; i < COUNT_OF(unit->words); i++)
      loop->expected.parity ^= unit->words[i];
  else if (loop->kind == BANDWIDTH_SUM)
    for (uint64_t i = 0; i < COUNT_OF(unit->floats); i++)
      sum += (int32_t)unit->floats[i];
  loop->expected.sum += sum;
}

void bandwidth_prepare(struct bandwidth_loop *loop, struct keepalive keepalive) {
  union unit unit;
  for (uint64_t at = 0; at < buffer_bytes(loop); at += sizeof unit) {
    if (at < input_bytes(loop))
      make_unit(loop, at, &unit);
    else
      memset(&unit, 0xff, sizeof unit);
    expect(loop, &unit);
    memcpy(loop->buffer + at, &unit, sizeof unit);
    if (at % KEEPALIVE_BYTES == 0)
      keepalive_call(keepalive);
  }
}

bool bandwidth_verify(struct bandwidth_loop *loop, struct keepalive keepalive,
                      struct error *error) {
  while (loop->at > 0 || loop->passes == 0) {
    uint64_t left = (loop->array_bytes - loop->at) * shapes[loop->kind].accesses;
    bandwidth_advance(loop, min_u64(KEEPALIVE_BYTES, left));
    keepalive_call(keepalive);
  }
  if (loop->wrong_passes > 0)
    return fail_system(error, "%s gave a wrong result in %" PRIu64 " of %" PRIu64 " passes",
                       bandwidth_kind_names[loop->kind], loop->wrong_passes, loop->passes);
  union unit unit;
  for (uint64_t at = 0; at < buffer_bytes(loop); at += sizeof unit) {
    make_unit(loop, at, &unit);
    if (memcmp(loop->buffer + at, unit.words, sizeof unit) != 0)
      return fail_system(error, "%s left wrong data within %zu bytes after offset %" PRIu64,
                         bandwidth_kind_names[loop->kind], sizeof unit, at);
    if (at % KEEPALIVE_BYTES == 0)
      keepalive_call(keepalive);
  }
  return true;
}
