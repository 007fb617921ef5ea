/* Heap arrays that grow one item at a time, and need no record of their capacity. An array starts
 * as NULL with a count of 0, and must only ever be grown through this header. */
#ifndef BASE_ARRAY_H
#define BASE_ARRAY_H

#include <stdbool.h>
#include <stdlib.h>

/* Returns `items`, perhaps moved, with room for one more than `count`. If memory runs out it
 * returns NULL and leaves `items` as it was. */
static inline void *array_grow(void *items, size_t count, size_t item_bytes) {
  /* Doubling at each power of two always leaves room up to the next. */
  return (count & (count - 1)) == 0 ? realloc(items, (2 * count + 1) * item_bytes) : items;
}

/* Appends `item` and increments `count`. Yields false, with nothing changed, if memory runs out. */
#define ARRAY_APPEND(items, count, item)                                                           \
  ({                                                                                               \
    void *grown_ = array_grow(items, count, sizeof *(items));                                      \
    if (grown_) {                                                                                  \
      (items) = grown_;                                                                            \
      (items)[(count)++] = (item);                                                                 \
    }                                                                                              \
    grown_ != NULL;                                                                                \
  })

#endif
