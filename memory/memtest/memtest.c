#include "memory/memtest/memtest.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/heap.h"
#include "base/numbers.h"
#include "base/random.h"
#include "memory/memtest/rekey.h"

/* A window is more than a core's share of most caches, which matters where stores cannot bypass
 * them. A round's windows cover one part in ROUNDS_PER_SWEEP of the memory. */
#define MAX_WINDOW_BYTES (16 * MIB)
enum { ROUNDS_PER_SWEEP = 64 };

/* The work between two calls of the keepalive. */
#define SLICE_BYTES MIB

/* The areas under test are the regions, by their ids, and then the filler. */
enum { AREA_FILLER = REGION_COUNT, AREA_COUNT };

struct area_span {
  int area;
  uint64_t offset, bytes;
};

static struct region *region_of(const struct memtest *test, int area) {
  return area == AREA_FILLER ? NULL : &test->memory->regions[area];
}

static uint64_t area_bytes(const struct memtest *test, int area) {
  const struct region *region = region_of(test, area);
  if (!region)
    return test->filler.bytes;
  return region->sharing == SHARING_READER || region_is_staged(region) ? 0 : region->bytes;
}

static uint64_t total_bytes(const struct memtest *test) {
  uint64_t bytes = 0;
  for (int area = 0; area < AREA_COUNT; area++)
    bytes += area_bytes(test, area);
  return bytes;
}

static uint64_t bytes_with_check_bits(const struct memtest *test, struct area_span span) {
  const struct region *region = region_of(test, span.area);
  return span.bytes + (region ? code_check_bytes(region->code, span.bytes) : 0);
}

static uint8_t *start_of(const struct memtest *test, struct area_span span) {
  const struct region *region = region_of(test, span.area);
  return (region ? region->data : test->filler.start) + span.offset;
}

static struct area_span slice_of(struct area_span span, uint64_t at, uint64_t most) {
  return (struct area_span){span.area, span.offset + at, min_u64(most, span.bytes - at)};
}

static uint64_t testable_bytes(const struct memtest *test, struct area_span span) {
  const struct memory *memory = test->memory;
  const struct region *region = region_of(test, span.area);
  if (!region)
    return span.bytes;
  uint64_t bytes = pages_healthy_bytes(region, span.offset, span.bytes);
  if (memory->observer)
    bytes = memory->observer->unwatched_bytes(memory->observer_context, region, span.offset, bytes);
  return bytes < span.bytes ? bytes - bytes % PAGE_BYTES : bytes;
}

/* The first run of pages that can be tested, from a place on, of at most `most` bytes. It is empty
 * at the end of the last area. */
static struct area_span next_span(const struct memtest *test, int area, uint64_t offset,
                                  uint64_t most) {
  for (; area < AREA_COUNT; area++, offset = 0) {
    for (uint64_t end = area_bytes(test, area); offset < end; offset += PAGE_BYTES) {
      struct area_span span = {area, offset, min_u64(most, end - offset)};
      span.bytes = testable_bytes(test, span);
      if (span.bytes > 0)
        return span;
    }
  }
  return (struct area_span){0};
}

void memtest_allocate(struct memtest *test, struct memory *memory, uint64_t seed,
                      struct arena *arena) {
  *test = (struct memtest){.memory = memory, .seed = seed};
  test->window_bytes = min_u64(MAX_WINDOW_BYTES, round_up(total_bytes(test) / 8 + 1, PAGE_BYTES));
  const struct code *code = memory->regions[REGION_MASTER].code;
  test->set_aside.data = arena_alloc(arena, test->window_bytes, 1);
  test->set_aside.check = arena_alloc(arena, code_check_bytes(code, test->window_bytes), 1);
}

/* ---- Patterns ---- */

static void report_wrong_words(const struct memtest *test, struct area_span granule,
                               const struct pattern_swap *swap) {
  const struct region *region = region_of(test, granule.area);
  pages_record_poisoned(test->memory);
  if (region && region_is_lost(region, granule.offset))
    return; /* a SIGBUS took the page, and that has been reported */
  for (uint64_t word = 0, at = 0; word < PATTERN_WORDS; word++, at += sizeof(uint64_t)) {
    struct detected_error detected = {.in_pattern = true, .found_ns = clock_now_ns()};
    detected.bits = miscompare_of_bytes(
        start_of(test, granule) + at, (const uint8_t *)&swap->expected->words[word],
        (const uint8_t *)&swap->found.words[word], sizeof(uint64_t));
    if (region)
      detected.span = (struct span){region->id, granule.offset + at, sizeof(uint64_t)};
    if (detected.bits.bytes > 0)
      memory_report(test->memory, &detected);
  }
}

static void swap_patterns(struct memtest *test, struct area_span span, struct pattern_swap *swap) {
  pattern_kernel *kernel = pattern_kernels_for(test->memory->isa)->swap;
  uint8_t *start = start_of(test, span);
  for (uint64_t at = 0; at < span.bytes; at += GRANULE_BYTES) {
    at += kernel(swap, start + at, span.bytes - at);
    if (at == span.bytes)
      break;
    report_wrong_words(test, slice_of(span, at, GRANULE_BYTES), swap);
    memcpy(start + at, swap->next->words, GRANULE_BYTES);
  }
  if (swap->expected)
    test->counts.checked_bytes += span.bytes;
}

/* Each page of the filler has a pattern of its own, so that a wrong address shows too. */
static void set_filler_pattern(struct pattern *pattern, uint64_t offset, uint64_t key) {
  pattern_set_random(pattern, offset / PAGE_BYTES, key);
}

static void fill_pages(struct filler filler, enum isa isa, uint64_t offset, uint64_t bytes) {
  struct pattern pattern;
  struct pattern_swap swap = {.next = &pattern};
  for (uint64_t at = offset; at < offset + bytes; at += PAGE_BYTES) {
    set_filler_pattern(&pattern, at, 0);
    pattern_kernels_for(isa)->swap(&swap, filler.start + at, PAGE_BYTES);
  }
}

void memtest_fill(struct filler filler, enum isa isa, struct keepalive keepalive) {
  for (uint64_t at = 0; at < filler.bytes; at += SLICE_BYTES) {
    fill_pages(filler, isa, at, min_u64(SLICE_BYTES, filler.bytes - at));
    keepalive_call(keepalive);
  }
}

static void rekey_filler(struct memtest *test, struct area_span span, uint64_t from, uint64_t to) {
  struct pattern expected;
  struct pattern next;
  struct pattern_swap swap = {.expected = &expected, .next = &next};
  for (uint64_t at = 0; at < span.bytes; at += PAGE_BYTES) {
    set_filler_pattern(&expected, span.offset + at, from);
    set_filler_pattern(&next, span.offset + at, to);
    swap_patterns(test, slice_of(span, at, PAGE_BYTES), &swap);
  }
}

/* ---- Windows of bus patterns ---- */

/* Copies a region's window to where it is set aside, or back, and verifies it on the way. */
static void move_window(struct memtest *test, struct area_span window, bool back) {
  struct region *region = region_of(test, window.area);
  struct keyed_bits home = {region_device_bits(region, window.offset), 0};
  struct keyed_bits aside = {test->set_aside, 0};
  rekey_span(region, window.offset, window.bytes, back ? aside : home, back ? home : aside);
  if (region->code->decode)
    test->counts.checked_bytes += bytes_with_check_bits(test, window);
}

static void test_window(struct memtest *test, struct area_span window) {
  struct pattern patterns[2];
  struct pattern_swap swap = {.bypass = true};
  if (window.area == AREA_FILLER)
    rekey_filler(test, window, 0, 0);
  else
    move_window(test, window, false);

  /* One more swap than there are patterns checks the last of them. */
  for (int number = 0; number <= BUS_PATTERNS; number++) {
    patterns[number % 2] = pattern_for_bus(number % BUS_PATTERNS);
    swap.expected = swap.next;
    swap.next = &patterns[number % 2];
    swap_patterns(test, window, &swap);
    atomic_thread_fence(memory_order_seq_cst); /* so that the next swap reads from DRAM */
    keepalive_call(test->keepalive);
  }

  if (window.area == AREA_FILLER)
    fill_pages(test->filler, test->memory->isa, window.offset, window.bytes);
  else
    move_window(test, window, true);
}

/* Returns the window's size. */
static uint64_t test_next_window(struct memtest *test) {
  struct area_span window =
      next_span(test, test->window_area, test->window_offset, test->window_bytes);
  if (window.bytes == 0)
    window = next_span(test, 0, 0, test->window_bytes);
  if (window.bytes > 0)
    test_window(test, window);
  test->window_area = window.area;
  test->window_offset = window.offset + window.bytes;
  return window.bytes;
}

bool memtest_run_window(struct memtest *test) {
  return test_next_window(test) > 0;
}

/* ---- Rounds ---- */

struct span_list {
  struct area_span *spans;
  size_t count;
  uint64_t bytes; /* with the check bits */
};

/* A round lists its spans first, because an error may make a page untestable while it is under a
 * key. */
static struct span_list list_spans(const struct memtest *test) {
  struct span_list list = {0};
  for (struct area_span span = next_span(test, 0, 0, GIB); span.bytes > 0;
       span = next_span(test, span.area, span.offset + span.bytes, GIB)) {
    ARRAY_APPEND(list.spans, list.count, span);
    list.bytes += bytes_with_check_bits(test, span);
  }
  return list;
}

static void rekey_slice(struct memtest *test, struct area_span slice, uint64_t from, uint64_t to) {
  if (slice.area == AREA_FILLER) {
    rekey_filler(test, slice, from, to);
    return;
  }
  struct region *region = &test->memory->regions[slice.area];
  struct stored_bits bits = region_device_bits(region, slice.offset);
  rekey_span(region, slice.offset, slice.bytes, (struct keyed_bits){bits, from},
             (struct keyed_bits){bits, to});
  test->counts.checked_bytes += bytes_with_check_bits(test, slice);
}

static void invert(struct memtest *test, const struct span_list *list) {
  uint64_t key = random_key(test->seed, PURPOSE_MEMTEST, test->counts.rounds);
  const uint64_t keys[] = {0, key, ~key, 0};
  uint64_t start_ns = clock_now_ns();
  for (size_t pass = 0; pass + 1 < COUNT_OF(keys); pass++) {
    for (const struct area_span *span = list->spans; span < list->spans + list->count; span++) {
      for (uint64_t at = 0; at < span->bytes; at += SLICE_BYTES) {
        rekey_slice(test, slice_of(*span, at, SLICE_BYTES), keys[pass], keys[pass + 1]);
        keepalive_call(test->keepalive);
      }
    }
    test->counts.inverted_bytes += list->bytes;
  }
  test->counts.invert_ns += clock_now_ns() - start_ns;
}

void memtest_run_round(struct memtest *test) {
  struct span_list list = list_spans(test);
  uint64_t window_quota = list.bytes / ROUNDS_PER_SWEEP;
  /* Without a code nothing could verify an inversion, so the patterns must go everywhere. */
  if (test->memory->regions[REGION_MASTER].code->decode)
    invert(test, &list);
  else
    window_quota = list.bytes;
  for (uint64_t done = 0, bytes = 1; done < window_quota && bytes > 0; done += bytes)
    bytes = test_next_window(test);
  test->covered_bytes = max_u64(test->covered_bytes, list.bytes);
  test->counts.rounds++;
  free(list.spans);
}
