#include "base/arena.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "base/numbers.h"
#include "base/units.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
enum { GUARD_BYTES = 64 }; /* lets ASan see a buffer overrun its neighbour */
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes) ((void)0)
enum { GUARD_BYTES = 0 };
#endif

enum { LINE_BYTES = 64 };

void *arena_alloc(struct arena *arena, uint64_t count, uint64_t size) {
  uint8_t *start = arena->base ? arena->base + arena->used_bytes : NULL;
  uint64_t bytes = round_up(count * size, LINE_BYTES);
  if (start && !arena->no_host_writes)
    ASAN_POISON_MEMORY_REGION(start + bytes, GUARD_BYTES);
  arena->used_bytes += bytes + GUARD_BYTES;
  return start;
}

void arena_align(struct arena *arena, uint64_t bytes) {
  arena->used_bytes = round_up(arena->used_bytes, bytes);
}

void arena_clear(struct arena *arena) {
  if (!arena->no_host_writes) {
    ASAN_UNPOISON_MEMORY_REGION(arena->base, arena->used_bytes);
    memset(arena->base, 0, arena->used_bytes);
  }
  arena->used_bytes = 0;
}

bool arena_map(struct arena *arena, bool huge_pages, struct error *error) {
  /* Rounded up, or the address would decide whether the last part can be a huge page. */
  uint64_t bytes = round_up(arena->used_bytes, HUGE_PAGE_BYTES) + HUGE_PAGE_BYTES;
  void *mapping = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED)
    return fail_system(error, "cannot allocate %s: %s", show_size(bytes).text, strerror(errno));
  /* This is only advice. A kernel without huge pages refuses it, and the run goes on. */
  madvise(mapping, bytes, huge_pages ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  uint64_t skip = round_up((uintptr_t)mapping, HUGE_PAGE_BYTES) - (uintptr_t)mapping;
  *arena =
      (struct arena){.base = (uint8_t *)mapping + skip, .mapping = mapping, .mapped_bytes = bytes};
  return true;
}

/* A DAX device maps only whole huge pages. */
uint64_t arena_file_bytes(uint64_t used_bytes) {
  return round_up(used_bytes, HUGE_PAGE_BYTES);
}

bool arena_map_file(struct arena *arena, int fd, uint64_t offset, bool writable, bool huge_pages,
                    struct error *error) {
  uint64_t bytes = arena_file_bytes(arena->used_bytes);
  void *mapping =
      mmap(NULL, bytes, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd, (off_t)offset);
  if (mapping == MAP_FAILED)
    return fail_system(error, "cannot map %s: %s", show_size(bytes).text, strerror(errno));
  madvise(mapping, bytes, huge_pages ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  *arena = (struct arena){
      .base = mapping, .mapping = mapping, .mapped_bytes = bytes, .no_host_writes = !writable};
  return true;
}

void arena_unmap(struct arena *arena) {
  if (arena->mapping) {
    ASAN_UNPOISON_MEMORY_REGION(arena->mapping, arena->mapped_bytes);
    munmap(arena->mapping, arena->mapped_bytes);
  }
  *arena = (struct arena){0};
}
