#include "base/heap.h"

#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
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

void heap_use_one_arena(void) {
#ifdef __GLIBC__
  mallopt(M_ARENA_MAX, 1);
#endif
}

void heap_trim(void) {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

void heap_discard(void *start, size_t bytes) {
  size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
  size_t head_bytes = (page_bytes - (uintptr_t)start % page_bytes) % page_bytes;
  if (bytes >= head_bytes + page_bytes)
    madvise((char *)start + head_bytes, (bytes - head_bytes) / page_bytes * page_bytes,
            MADV_DONTNEED);
}
