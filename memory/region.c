#include "memory/region.h"

#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"
#include "base/invariant.h"
#include "base/numbers.h"

/* A region larger than this is taken not to fit in the CPU's caches. */
#define COLD_REGION_BYTES (16 * MIB)

const uint8_t AS_STORED[1];

/* Whether the CPU reaches the region's bits only through staged copies, as on a GPU. */
static bool is_staged(const struct region *region) {
  return region->device->stage != NULL;
}

static void observe(struct region *region, enum access_event event, uint64_t offset, uint64_t bytes,
                    const uint8_t *delivered) {
  if (region->observer)
    region->observer(region->observer_context, region, event, offset, bytes, delivered);
}

static bool is_throttled(const struct region *region) {
  return region->throttled.throttle && !region->memory->unthrottled;
}

static uint64_t begin_access(struct region *region, struct tier_access access) {
  return is_throttled(region) ? throttle_begin(&region->throttled, access) : 0;
}

/* The bus monitor never sees a TIER_UPDATE, because work in place is off while it is on. */
static void end_access(struct region *region, struct tier_access access, uint64_t start_ns) {
  if (is_throttled(region))
    throttle_end(&region->throttled, access, start_ns);
  if (bus_monitor_is_on(&region->memory->bus))
    pages_monitor(region, access.offset, access.bytes, access.kind == TIER_STORE);
}

/* Decodes the words of a granule that is already copied to `out`. */
static bool decode_granule(struct region *region, uint64_t offset, uint8_t *out,
                           uint64_t since_ns) {
  const struct code *code = region->code;
  bool intact = true;
  for (uint64_t at = 0; at < GRANULE_BYTES; at += code->word_bytes) {
    struct detected_error detected = {.span = {region->id, offset + at, code->word_bytes},
                                      .found_ns = since_ns};
    uint8_t check[MAX_CHECK_BYTES];
    memcpy(check, region_bits(region, offset + at, code->word_bytes, TO_READ).check,
           code->check_bytes);
    detected.state = code->decode(out + at, check, &detected.syndrome);
    if (detected.state == WORD_CLEAN)
      continue;
    if (detected.state == WORD_CORRECTED && region->sharing != SHARING_READER) {
      struct stored_bits bits = region_bits(region, offset + at, code->word_bytes, TO_ALTER);
      memcpy(bits.data, out + at, code->word_bytes);
      memcpy(bits.check, check, code->check_bytes);
    }
    if (detected.state != WORD_CORRECTED)
      intact = false;
    detected.decode_ns = clock_now_ns() - since_ns;
    pages_record(region, &detected);
    since_ns = clock_now_ns();
  }
  return intact;
}

static bool copy_verified(const struct region *region, uint64_t offset, uint64_t bytes,
                          uint8_t *out) {
  struct stored_bits bits = region_bits(region, offset, bytes, TO_READ);
  return region->kernels->load(out, bits.data, bits.check, bytes);
}

bool region_is_clean(const struct region *region, uint64_t offset) {
  _Alignas(64) uint8_t unused[GRANULE_BYTES];
  return !region_is_lost(region, offset) &&
         copy_verified(region, offset - offset % GRANULE_BYTES, GRANULE_BYTES, unused);
}

/* Loads a piece again, a granule at a time, to find what made it fail. */
static bool load_and_decode(struct region *region, uint64_t offset, uint64_t bytes, uint8_t *out) {
  bool intact = true;
  uint64_t since_ns = clock_now_ns();
  for (uint64_t at = 0; at < bytes; at += GRANULE_BYTES) {
    bool clean = copy_verified(region, offset + at, GRANULE_BYTES, out + at);
    pages_record_poisoned(region->memory);
    if (region_is_lost(region, offset + at)) {
      pages_list_damage(region, offset + at);
      intact = false;
    } else if (!clean) {
      intact &= decode_granule(region, offset + at, out + at, since_ns);
      since_ns = clock_now_ns();
    }
  }
  return intact;
}

/* Ask this after reading the span, because the read itself may raise a SIGBUS. */
static bool has_nothing_lost(const struct region *region, uint64_t offset, uint64_t bytes) {
  return region->memory->poisoned_count == 0 &&
         !(region->lost_pages && region_lost_bytes(region, offset, bytes) > 0);
}

static bool load_piece(struct region *region, uint64_t offset, uint64_t bytes, uint8_t *out) {
  bool clean = copy_verified(region, offset, bytes, out) && has_nothing_lost(region, offset, bytes);
  /* What a failed device delivers says nothing about its memory, so record no errors. */
  if (is_staged(region) && !region->device->is_working(region->device->gpu))
    return false;
  return clean || load_and_decode(region, offset, bytes, out);
}

/* Verifies and corrects a piece without delivering it. */
static void check_piece(struct region *region, uint64_t offset, uint64_t bytes) {
  _Alignas(64) uint8_t unused[PIECE_BYTES];
  uint64_t sum = 0;
  struct stored_bits bits = region_device_bits(region, offset);
  bool clean = !is_staged(region) && region->kernels->load_sum(&sum, bits.data, bits.check, bytes);
  if (!clean || !has_nothing_lost(region, offset, bytes))
    load_piece(region, offset, bytes, unused);
}

/* Retires those pages of a span that are due. */
static void retire_due_pages(struct region *region, uint64_t offset, uint64_t bytes) {
  const struct retirement *retirement = &region->memory->retirement;
  for (uint64_t at = offset - offset % PAGE_BYTES; at < offset + bytes; at += PAGE_BYTES) {
    if (!region->pages[at / PAGE_BYTES].due)
      continue;
    struct span page = {region->id, at, min_u64(PAGE_BYTES, region->bytes - at)};
    /* The contents move through the code, like any other read of the old frame. With no page due
     * meanwhile, that check cannot start the same retirement again. */
    uint64_t due_pages = region->due_pages;
    region->due_pages = 0;
    if (retirement->retired < retirement->spares)
      region_check(region, page.offset, page.bytes);
    region->due_pages = due_pages;
    pages_retire(region, page);
  }
}

bool region_load(struct region *region, uint64_t offset, uint64_t bytes, void *out) {
  bool intact = true;
  observe(region, BEFORE_LOAD, offset, bytes, NULL);
  struct tier_access load = {TIER_LOAD, offset, bytes};
  uint64_t start_ns = begin_access(region, load);
  for (uint64_t at = 0; at < bytes; at += PIECE_BYTES)
    intact &=
        load_piece(region, offset + at, min_u64(PIECE_BYTES, bytes - at), (uint8_t *)out + at);
  end_access(region, load, start_ns);
  region->last_load_offset = offset;
  region->moved_bytes += bytes;
  observe(region, AFTER_LOAD, offset, bytes, intact ? out : NULL);
  if (region->due_pages)
    retire_due_pages(region, offset, bytes);
  return intact;
}

void region_prefetch(const struct region *region, uint64_t offset, uint64_t bytes) {
  uint64_t end = is_staged(region) ? 0 : min_u64(offset + bytes, region->bytes);
  for (uint64_t at = offset; at < end; at += 64)
    __builtin_prefetch(region->data + at, 0, 2);
}

static bool allows_fast_path(const struct region *region) {
  return !is_staged(region) && !region->observer && !region->lost_pages && !region->due_pages;
}

bool region_try_sum(struct region *region, uint64_t offset, uint64_t bytes, uint64_t *sum) {
  if (!allows_fast_path(region))
    return false;
  struct stored_bits bits = region_device_bits(region, offset);
  struct tier_access load = {TIER_LOAD, offset, bytes};
  uint64_t start_ns = begin_access(region, load);
  bool clean = region->kernels->load_sum(sum, bits.data, bits.check, bytes);
  if (!clean || region->memory->poisoned_count > 0)
    return false;
  end_access(region, load, start_ns);
  region->moved_bytes += bytes;
  return true;
}

bool region_allows_work_in_place(const struct region *region) {
  return allows_fast_path(region) && region->sharing == SHARING_PRIVATE &&
         !bus_monitor_is_on(&region->memory->bus) && region->memory->poisoned_count == 0;
}

bool region_add(struct region *region, uint64_t offset, uint64_t bytes, const float *terms) {
  _Alignas(64) float piece[PIECE_FLOATS];
  uint64_t at = 0;
  if (region_allows_work_in_place(region)) {
    uint64_t start_ns = begin_access(region, (struct tier_access){TIER_UPDATE, offset, bytes});
    at = region->kernels->add(region_device_bits(region, offset), terms, bytes);
    end_access(region, (struct tier_access){TIER_UPDATE, offset, at}, start_ns);
    region->moved_bytes += 2 * at;
    /* The kernel may have added to the zeros that replaced a poisoned page. */
    if (region->memory->poisoned_count)
      pages_record_poisoned(region->memory);
    if (region->lost_pages && region_lost_bytes(region, offset, at) > 0)
      return false;
  }
  for (; at < bytes; at += PIECE_BYTES) {
    uint64_t part = min_u64(PIECE_BYTES, bytes - at);
    if (!region_load(region, offset + at, part, piece))
      return false;
    for (uint64_t i = 0; i < part / sizeof(float); i++)
      piece[i] += terms[at / sizeof(float) + i];
    region_store(region, offset + at, part, piece);
  }
  return true;
}

/* One kernel made all the accesses, so each region is charged a share of the kernel's time in
 * proportion to its share of the traffic. */
static void throttle_in_place(const struct in_place_work *work, uint64_t bytes, uint64_t took_ns) {
  int passes = 0;
  for (int i = 0; i < work->operand_count; i++)
    passes += 1 + work->operands[i].stored;
  for (int i = 0; i < work->operand_count; i++) {
    const struct in_place_operand *operand = &work->operands[i];
    struct tier_access access = {operand->stored ? TIER_UPDATE : TIER_LOAD, operand->offset, bytes};
    if (is_throttled(operand->region))
      throttle_charge(&operand->region->throttled, access,
                      (1 + operand->stored) * ((double)took_ns / passes));
  }
}

uint64_t region_try_in_place(const struct in_place_work *work) {
  INVARIANT(work->operand_count > 0 && work->operand_count <= MAX_IN_PLACE_OPERANDS);
  struct memory *memory = work->operands[0].region->memory;
  struct stored_bits spans[MAX_IN_PLACE_OPERANDS];
  bool throttled = false;
  for (int i = 0; i < work->operand_count; i++) {
    const struct in_place_operand *operand = &work->operands[i];
    if (!region_allows_work_in_place(operand->region))
      return 0;
    throttled |= is_throttled(operand->region);
    spans[i] = region_device_bits(operand->region, operand->offset);
  }
  uint64_t start_ns = throttled ? clock_now_ns() : 0;
  uint64_t done = work->kernel(work->parameters, spans, work->bytes,
                               (const volatile size_t *)&memory->poisoned_count);
  if (throttled)
    throttle_in_place(work, done, clock_now_ns() - start_ns);
  pages_record_poisoned(memory);
  for (int i = 0; i < work->operand_count; i++)
    work->operands[i].region->moved_bytes += work->operands[i].stored ? 2 * done : done;
  return done;
}

void region_check(struct region *region, uint64_t offset, uint64_t bytes) {
  if (region->sharing == SHARING_READER)
    return;
  if (is_staged(region) && region->device->try_check(region, offset, bytes))
    return;
  for (uint64_t at = offset, end = offset + bytes; at < end; at += PIECE_BYTES) {
    uint64_t piece = min_u64(PIECE_BYTES, end - at);
    observe(region, BEFORE_CHECK, at, piece, NULL);
    struct tier_access load = {TIER_LOAD, at, piece};
    uint64_t start_ns = begin_access(region, load);
    check_piece(region, at, piece);
    end_access(region, load, start_ns);
    observe(region, AFTER_CHECK, at, piece, NULL);
    if (region->due_pages)
      retire_due_pages(region, at, piece);
  }
}

static void encode(struct region *region, uint64_t offset, uint64_t bytes, const uint8_t *in) {
  const struct code_kernels *kernels = region->kernels;
  /* Unless it was just loaded, a piece of a large region is not in the cache. A non-temporal
   * store then saves reading it in first. */
  bool cold =
      region->bytes > COLD_REGION_BYTES && offset != region->last_load_offset && !is_staged(region);
  for (uint64_t at = 0, part = 0; at < bytes; at += part) {
    part = is_staged(region) ? min_u64(PIECE_BYTES, bytes - at) : bytes;
    struct stored_bits bits = region_bits(region, offset + at, part, TO_OVERWRITE);
    (cold ? kernels->store_nontemporal : kernels->store)(bits.data, bits.check, in + at, part);
  }
}

void region_store(struct region *region, uint64_t offset, uint64_t bytes, const void *in) {
  observe(region, BEFORE_STORE, offset, bytes, NULL);
  struct tier_access store = {TIER_STORE, offset, bytes};
  uint64_t start_ns = begin_access(region, store);
  encode(region, offset, bytes, in);
  /* Without a fence, a non-temporal store might reach the readers only after the next vote. */
  if (region->sharing == SHARING_WRITER)
    atomic_thread_fence(memory_order_seq_cst);
  end_access(region, store, start_ns);
  if (region->lost_pages)
    pages_clear_lost(region, offset, bytes);
  /* A page that was poisoned during the store may have lost the store's first bytes. */
  if (region->memory->poisoned_count)
    pages_record_poisoned(region->memory);
  region->moved_bytes += bytes;
  observe(region, AFTER_STORE, offset, bytes, NULL);
}

void region_store_zeros(struct region *region, uint64_t offset, uint64_t bytes) {
  region->device->store_zeros(region, offset, bytes);
}

void region_reject(struct region *region, uint64_t offset) {
  uint64_t bytes = region->code->word_bytes;
  pages_record(region,
               &(struct detected_error){.span = {region->id, offset - offset % bytes, bytes},
                                        .state = WORD_UNCORRECTABLE,
                                        .found_ns = clock_now_ns()});
}
