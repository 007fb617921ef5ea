/* Heap allocation that never returns NULL, even for a count of 0. If memory runs out, the process
 * reports "out of memory" through the handler of base/invariant.h and exits with CODE_SYSTEM.
 * Release the results with free(). Memory that a job may really lack comes from base/arena.h. */
#pragma once

#include <stdio.h>

void *heap_malloc(size_t bytes);
void *heap_calloc(size_t count, size_t item_bytes);
void *heap_realloc(void *items, size_t count, size_t item_bytes);

/* Applies the same policy to the result of another allocator, as in heap_check(strdup(text)). */
void *heap_check(void *allocated);

/* Closes a stream from open_memstream(), whose writes fail only for lack of memory. */
void heap_close_stream(FILE *stream);

/* Makes all threads allocate from one arena. glibc otherwise gives each thread its own, and
 * heap_trim() cannot shrink those. Call it before any thread starts. */
void heap_use_one_arena(void);

/* Gives the heap's free pages back to the kernel. By itself glibc returns only those at the top, so
 * one small block that outlives a burst of allocation keeps the whole burst resident. */
void heap_trim(void);

/* Gives back the whole pages within part of a block, whose contents are no longer needed. The part
 * can still be used, and reads as a mix of zeros and its old bytes. */
void heap_discard(void *start, size_t bytes);

/* Appends `item` and increments `count`. The array needs no record of its capacity, since doubling
 * at each power of two leaves room up to the next. It starts as NULL, and must grow only here. */
#define ARRAY_APPEND(items, count, item)                                                           \
  do {                                                                                             \
    if (((count) & ((count)-1)) == 0)                                                              \
      (items) = heap_realloc(items, 2 * (size_t)(count) + 1, sizeof *(items));                     \
    (items)[(count)++] = (item);                                                                   \
  } while (0)
