#include "base/heap.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/invariant.h"

void *heap_check(void *allocated) {
  if (allocated)
    return allocated;
  invariant_report(&(struct error){CODE_SYSTEM, "out of memory"});
  _exit(CODE_SYSTEM);
}

void *heap_malloc(size_t bytes) {
  return heap_check(malloc(bytes ? bytes : 1));
}

void *heap_calloc(size_t count, size_t item_bytes) {
  return heap_check(calloc(count ? count : 1, item_bytes));
}

void *heap_realloc(void *items, size_t count, size_t item_bytes) {
  return heap_check(reallocarray(items, count ? count : 1, item_bytes));
}

void heap_close_stream(FILE *stream) {
  bool failed = ferror(stream);
  if (fclose(stream) != 0 || failed)
    heap_check(NULL);
}
