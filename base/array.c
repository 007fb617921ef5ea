#include "base/array.h"

#include <stdlib.h>

void *array_grow(void *items, size_t count, size_t item_bytes) {
  /* Doubling at each power of two always leaves room up to the next. */
  return (count & (count - 1)) == 0 ? realloc(items, (2 * count + 1) * item_bytes) : items;
}
