/* What a rank no longer needs leaves its resident set, and what it still needs is kept. */
#include "run/rank/memory_trim.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/heap.h"
#include "fault/inject/fault_id_set.h"
#include "tests/support/support.h"

enum { PAGES = 64 };

static size_t page_bytes(void) {
  return (size_t)sysconf(_SC_PAGESIZE);
}

/* Unlike mincore(), this does not count a file's pages that are only in the page cache. */
static bool is_resident(uintptr_t address) {
  uint64_t entry = 0;
  int fd = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  ssize_t got = pread(fd, &entry, sizeof entry, (off_t)(address / page_bytes() * sizeof entry));
  close(fd);
  if (got != sizeof entry)
    skip();
  return entry >> 63;
}

static int resident_pages(const void *start) {
  int count = 0;
  for (size_t page = 0; page < PAGES; page++)
    count += is_resident((uintptr_t)start + page * page_bytes());
  return count;
}

static uint8_t *map_filled(const char *name, int sharing) {
  int fd = open(name, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  assert_int_equal(ftruncate(fd, (off_t)(PAGES * page_bytes())), 0);
  uint8_t *start = mmap(NULL, PAGES * page_bytes(), PROT_READ | PROT_WRITE, sharing, fd, 0);
  check(start != MAP_FAILED, "cannot map %s", name);
  close(fd);
  memset(start, 7, PAGES * page_bytes());
  return start;
}

static void only_shared_segments_are_dropped_and_only_after_a_regroup(void **state) {
  uint8_t *segment = map_filled("sm_segment.host.0.1", MAP_SHARED);
  uint8_t *copy = map_filled("sm_segment.host.0.2", MAP_PRIVATE);
  uint8_t *other = map_filled("weights", MAP_SHARED);
  assert_true(memory_trim_poll(&(struct memory_trim){0}, 0, 0));
  assert_int_equal(resident_pages(segment), PAGES);
  assert_true(memory_trim_poll(&(struct memory_trim){0}, 1, 0));
  assert_int_equal(resident_pages(segment), 0);
  assert_int_equal(resident_pages(copy), PAGES);
  assert_int_equal(resident_pages(other), PAGES);
  assert_memory_equal(segment, other, PAGES * page_bytes());
  munmap(segment, PAGES * page_bytes());
  munmap(copy, PAGES * page_bytes());
  munmap(other, PAGES * page_bytes());
}

static void a_burst_leaves_the_heap_though_a_later_block_stays(void **state) {
#if defined(__SANITIZE_ADDRESS__) || !defined(__GLIBC__)
  skip(); /* the allocator is not glibc's */
#endif
  enum { BLOCKS = 200, BLOCK_BYTES = 8192 };
  void *blocks[BLOCKS];
  for (int i = 0; i < BLOCKS; i++)
    blocks[i] = memset(heap_malloc(BLOCK_BYTES), 1, BLOCK_BYTES);
  uintptr_t middle = (uintptr_t)blocks[BLOCKS / 2];
  for (int i = 0; i < BLOCKS - 1; i++)
    free(blocks[i]);
  assert_true(is_resident(middle));
  assert_true(memory_trim_poll(&(struct memory_trim){0}, 0, 0));
  assert_false(is_resident(middle));
  free(blocks[BLOCKS - 1]);
}

static void discarding_spares_the_pages_at_both_ends(void **state) {
  size_t page = page_bytes();
  uint8_t *block = memset(heap_check(aligned_alloc(page, PAGES * page)), 7, PAGES * page);
  heap_discard(block + 1, page);
  assert_int_equal(resident_pages(block), PAGES);
  heap_discard(block + 1, PAGES * page - 2);
  assert_int_equal(resident_pages(block), 2);
  assert_int_equal(block[0], 7);
  assert_int_equal(block[PAGES * page - 1], 7);
  free(block);
}

static void a_set_holds_just_the_ids_that_were_keys(void **state) {
  json_t *keys = keep(
      json_pack("{sb sb sb}", "ffffffffffffffff", 1, "0000000000000010", 1, "8000000000000000", 1));
  struct fault_id_set set = fault_id_set_from_keys(keys);
  assert_true(fault_id_set_has(&set, 16));
  assert_true(fault_id_set_has(&set, UINT64_C(1) << 63));
  assert_true(fault_id_set_has(&set, UINT64_MAX));
  assert_false(fault_id_set_has(&set, 10));
  fault_id_set_free(&set);
  set = fault_id_set_from_keys(NULL);
  assert_false(fault_id_set_has(&set, 0));
  fault_id_set_free(&set);
}

RUN_TESTS(TEST(only_shared_segments_are_dropped_and_only_after_a_regroup),
          TEST(a_burst_leaves_the_heap_though_a_later_block_stays),
          TEST(discarding_spares_the_pages_at_both_ends),
          TEST(a_set_holds_just_the_ids_that_were_keys))
