#include "memory/page_state.h"

#include "base/clock.h"
#include "base/numbers.h"

/* A page is due for retirement after this many uncorrectable errors. */
enum { UNCORRECTABLE_LIMIT = 2 };

static uint16_t granule_bit(uint64_t offset) {
  return (uint16_t)(1U << offset % PAGE_BYTES / GRANULE_BYTES);
}

static uint64_t next_page(uint64_t at) {
  return round_up(at + 1, PAGE_BYTES);
}

bool region_is_lost(const struct region *region, uint64_t offset) {
  return region->lost_pages > 0 && region->pages[offset / PAGE_BYTES].lost & granule_bit(offset);
}

uint64_t region_physical(const struct region *region, uint64_t offset) {
  uint64_t page = offset / PAGE_BYTES;
  uint32_t spare = region->memory->retirement.retired ? region->pages[page].spare : 0;
  uint64_t frame = spare ? region->memory->frames + spare - 1 : region->first_frame + page;
  return frame * PAGE_BYTES + offset % PAGE_BYTES;
}

void pages_monitor(const struct region *region, uint64_t offset, uint64_t bytes, bool store) {
  struct bus_monitor *bus = &region->memory->bus;
  uint64_t end = offset + bytes;
  for (uint64_t at = offset; bus_monitor_is_on(bus) && at < end; at = next_page(at))
    bus_monitor_access(bus, region->id, region_physical(region, at),
                       min_u64(end, next_page(at)) - at, store);
}

/* The mask of the granules from `at` up to `end`, or to the end of the page if that comes first. */
static uint16_t granule_bits(uint64_t at, uint64_t end) {
  uint64_t count = min_u64(end - at, PAGE_BYTES - at % PAGE_BYTES) / GRANULE_BYTES;
  return (uint16_t)(((1U << count) - 1) * granule_bit(at));
}

uint64_t region_lost_bytes(const struct region *region, uint64_t offset, uint64_t bytes) {
  uint64_t granules = 0;
  for (uint64_t at = offset, end = offset + bytes; at < end; at = next_page(at))
    granules += __builtin_popcount(region->pages[at / PAGE_BYTES].lost & granule_bits(at, end));
  return granules * GRANULE_BYTES;
}

uint64_t pages_healthy_bytes(const struct region *region, uint64_t offset, uint64_t bytes) {
  if (region->lost_pages == 0 && region->due_pages == 0)
    return bytes;
  for (uint64_t at = offset; at < offset + bytes; at = next_page(at))
    if (region->pages[at / PAGE_BYTES].lost || region->pages[at / PAGE_BYTES].due)
      return at - offset;
  return bytes;
}

void pages_clear_lost(struct region *region, uint64_t offset, uint64_t bytes) {
  for (uint64_t at = offset; at < offset + bytes; at = next_page(at)) {
    struct page *page = &region->pages[at / PAGE_BYTES];
    uint16_t stored = page->lost & granule_bits(at, offset + bytes);
    page->lost &= (uint16_t)~stored;
    page->repaired |= stored;
    if (stored && page->lost == 0)
      region->lost_pages--;
  }
}

static void mark_due(struct region *region, struct page *page) {
  if (region->memory->retirement.threshold > 0 && !page->due) {
    page->due = true;
    region->due_pages++;
  }
}

void pages_list_damage(struct region *region, uint64_t offset) {
  struct memory *memory = region->memory;
  if (memory->damage.count == 0)
    memory->damage_ns = clock_now_ns();
  damage_add(&memory->damage,
             (struct span){region->id, offset - offset % GRANULE_BYTES, GRANULE_BYTES});
}

/* Words of a page that fail together count as one error. A further failure counts as a new error
 * only if the whole page, or the failing granule, has been repaired since. */
static void lose(struct region *region, uint64_t offset) {
  struct page *page = &region->pages[offset / PAGE_BYTES];
  if (region->lost_pages == 0)
    region->lost_since_ns = clock_now_ns();
  region->lost_pages += page->lost == 0;
  if (page->lost == 0 || page->repaired & granule_bit(offset)) {
    page->repaired = 0;
    page->uncorrectable += page->uncorrectable < UNCORRECTABLE_LIMIT;
    if (page->uncorrectable == UNCORRECTABLE_LIMIT)
      mark_due(region, page);
  }
  page->lost |= granule_bit(offset);
  pages_list_damage(region, offset);
}

void pages_record(struct region *region, const struct detected_error *detected) {
  const struct memory *memory = region->memory;
  struct span span = detected->span;
  struct page *page = &region->pages[span.offset / PAGE_BYTES];
  if (region->sharing == SHARING_READER) {
    if (detected->state == WORD_UNCORRECTABLE)
      pages_list_damage(region, span.offset);
  } else if (detected->state == WORD_UNCORRECTABLE) {
    for (uint64_t at = span.offset; at < span.offset + span.bytes; at += GRANULE_BYTES)
      lose(region, at);
  } else if (page->corrected < memory->retirement.threshold &&
             ++page->corrected == memory->retirement.threshold) {
    mark_due(region, page);
  }
  memory_report(memory, detected);
}

/* Marks as lost the granules whose part of `array`, their data or their check bits, was poisoned.
 */
static void lose_overlap(struct region *region, struct poisoned_range gone, const uint8_t *array,
                         uint64_t array_bytes) {
  uint64_t first = max_u64((uintptr_t)gone.start, (uintptr_t)array) - (uintptr_t)array;
  uint64_t end = min_u64((uintptr_t)gone.start + gone.bytes, (uintptr_t)array + array_bytes);
  if (end <= (uintptr_t)array + first)
    return;
  uint64_t per_granule = array_bytes / (region->bytes / GRANULE_BYTES);
  uint64_t offset = first / per_granule * GRANULE_BYTES;
  uint64_t bytes = divide_up(end - (uintptr_t)array, per_granule) * GRANULE_BYTES - offset;
  pages_record(region, &(struct detected_error){.span = {region->id, offset, bytes},
                                                .state = WORD_UNCORRECTABLE,
                                                .bus_error = true,
                                                .bits.address = array + first,
                                                .found_ns = clock_now_ns()});
}

void pages_record_poisoned(struct memory *memory) {
  while (memory->poisoned_count > 0) {
    struct poisoned_range gone = memory->poisoned[memory->poisoned_count - 1];
    memory->poisoned_count--;
    for (struct region *region = memory->regions; region < memory->regions + REGION_COUNT;
         region++) {
      lose_overlap(region, gone, region->data, region->bytes);
      lose_overlap(region, gone, region->check, code_check_bytes(region->code, region->bytes));
    }
  }
}

void pages_retire(struct region *region, struct span span) {
  struct memory *memory = region->memory;
  struct retirement *retirement = &memory->retirement;
  struct page *page = &region->pages[span.offset / PAGE_BYTES];
  bool possible = retirement->retired < retirement->spares;
  region->due_pages--;
  page->due = false;
  if (possible) {
    retirement->retired++;
    *page = (struct page){.spare = (uint32_t)retirement->retired, .lost = page->lost};
  } else {
    retirement->refused++;
    if (page->uncorrectable == UNCORRECTABLE_LIMIT && page->lost)
      memory->damage.unretirable = span;
  }
  /* Of the refusals, only the first is reported. */
  if ((possible || retirement->refused == 1) && memory->listener.on_retirement)
    memory->listener.on_retirement(memory->listener.context, span, possible);
}

void region_mark_lost(struct region *region, uint64_t offset, uint64_t bytes) {
  for (uint64_t at = offset; at < offset + bytes; at = next_page(at)) {
    struct page *page = &region->pages[at / PAGE_BYTES];
    region->lost_pages += page->lost == 0;
    page->lost |= granule_bits(at, offset + bytes);
  }
  if (bytes > 0)
    damage_add(&region->memory->damage, (struct span){region->id, offset, bytes});
}

void memory_restore_retired_page(struct memory *memory, uint64_t frame) {
  memory->retirement.retired++;
  for (struct region *region = memory->regions; region < memory->regions + REGION_COUNT; region++)
    if (frame - region->first_frame < divide_up(region->bytes, PAGE_BYTES))
      region->pages[frame - region->first_frame].spare = (uint32_t)memory->retirement.retired;
}

void memory_clear_error_counts(struct memory *memory) {
  for (struct region *region = memory->regions; region < memory->regions + REGION_COUNT; region++)
    for (uint64_t page = 0; page < divide_up(region->bytes, PAGE_BYTES); page++)
      region->pages[page].corrected = region->pages[page].uncorrectable = 0;
}
