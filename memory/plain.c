#include "memory/plain.h"

#include <stdatomic.h>
#include <string.h>

#include "base/numbers.h"

static const struct plain_kernels *const by_isa[ISA_COUNT] = {ISA_EACH(plain_kernels)};

uint64_t plain_pass(enum isa isa, enum plain_kind kind, bool bypass, void *buffer, size_t bytes) {

  const struct plain_kernels *kernels = by_isa[isa];
  if (kind == PLAIN_UPDATE) {
    kernels->update(buffer, bytes);
    return 2 * bytes;
  }
  if (kind == PLAIN_COPY) {
    kernels->copy((uint8_t *)buffer + bytes / 2, buffer, bytes / 2, bypass);
    atomic_thread_fence(memory_order_seq_cst);
    return bytes;
  }
  volatile uint64_t sink = kernels->read(buffer, bytes);
  (void)sink;
  return bytes;
}

void plain_copy_past_cache(void *to, const void *from, size_t bytes) {
  enum isa isa = isa_best();
  size_t head = min_u64(bytes, -(uintptr_t)to % 64);
  size_t body = isa == ISA_SCALAR ? 0 : (bytes - head) / PLAIN_UNIT_BYTES * PLAIN_UNIT_BYTES;
  memcpy(to, from, head);
  by_isa[isa]->copy((uint8_t *)to + head, (const uint8_t *)from + head, body, true);
  memcpy((uint8_t *)to + head + body, (const uint8_t *)from + head + body, bytes - head - body);
}
