#include "memory/plain.h"

uint64_t plain_pass(enum isa isa, enum plain_kind kind, bool bypass, void *buffer, size_t bytes) {
  static const struct plain_kernels *const by_isa[ISA_COUNT] = {ISA_EACH(plain_kernels)};
  const struct plain_kernels *kernels = by_isa[isa];
  if (kind == PLAIN_UPDATE) {
    kernels->update(buffer, bytes);
    return 2 * bytes;
  }
  if (kind == PLAIN_COPY) {
    kernels->copy((uint8_t *)buffer + bytes / 2, buffer, bytes / 2, bypass);
    return bytes;
  }
  volatile uint64_t sink = kernels->read(buffer, bytes);
  (void)sink;
  return bytes;
}
