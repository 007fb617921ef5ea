/* Arrays that grow one item at a time, and need no record of their capacity. */
#ifndef BASE_ARRAY_H
#define BASE_ARRAY_H

#include <stddef.h>

/* Returns `items`, perhaps moved, with room for one more than `count`. The array must have been
 * made by this function. If memory runs out it returns NULL, and `items` is as it was. */
void *array_grow(void *items, size_t count, size_t item_bytes);

#endif
