/* Plan sizes, then allocate once. A module carves its buffers in one function, which runs twice:
 * on an empty arena, where it only adds up sizes, and on the mapped one. So `plan` and `run` cannot
 * disagree about memory. */
#ifndef BASE_ARENA_H
#define BASE_ARENA_H

#include <stdint.h>

#include "base/error.h"

enum { HUGE_PAGE_BYTES = 2 << 20 };

struct arena {
  uint8_t *base; /* NULL while measuring */
  uint64_t used_bytes;
  void *mapping;
  uint64_t mapped_bytes;
  bool out_of_reach; /* it is read-only, or on a device, and so is never cleared */
};

/* Zeroed and aligned to a cache line. NULL while measuring. */
void *arena_take(struct arena *arena, uint64_t count, uint64_t size);

/* Makes the next take start on a multiple of `bytes`. */
void arena_align(struct arena *arena, uint64_t bytes);

/* Maps what has been measured, and rewinds for the second pass. */
bool arena_map(struct arena *arena, bool huge_pages, struct error *error);

/* The same over part of a file, which others may map too. It takes arena_file_bytes() of it. */
bool arena_map_file(struct arena *arena, int fd, uint64_t offset, bool writable, bool huge_pages,
                    struct error *error);
uint64_t arena_file_bytes(uint64_t used_bytes);

/* Zeroes it and rewinds, for carving again. */
void arena_clear(struct arena *arena);
void arena_unmap(struct arena *arena);

#endif
