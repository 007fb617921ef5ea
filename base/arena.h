/* A bump allocator that is sized before it is mapped. A module allocates its buffers in one
 * function, which runs twice: first on an empty arena, which only adds up the sizes, and then on
 * the mapped arena. So `trainmem plan` and `trainmem run` cannot disagree about memory. */
#pragma once

#include <stdint.h>

#include "base/error.h"

enum { HUGE_PAGE_BYTES = 2 << 20 };

struct arena {
  uint8_t *base; /* NULL while measuring */
  uint64_t used_bytes;
  void *mapping;
  uint64_t mapped_bytes;
  bool no_host_writes; /* read-only or device memory, which the host must not clear */
};

/* Allocates `count` zeroed items, aligned to a cache line. Returns NULL while measuring. */
void *arena_alloc(struct arena *arena, uint64_t count, uint64_t size);

/* Makes the next allocation start on a multiple of `bytes`. */
void arena_align(struct arena *arena, uint64_t bytes);

/* Maps as much memory as the first pass measured, and rewinds the arena for the second pass. */
bool arena_map(struct arena *arena, bool huge_pages, struct error *error);

/* Like arena_map(), but over arena_file_bytes() of a file that other processes may map too. */
bool arena_map_file(struct arena *arena, int fd, uint64_t offset, bool writable, bool huge_pages,
                    struct error *error);
uint64_t arena_file_bytes(uint64_t used_bytes);

/* Zeroes the arena and rewinds it, so that its buffers can be allocated again. */
void arena_clear(struct arena *arena);
void arena_unmap(struct arena *arena);
