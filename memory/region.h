/* Loads and stores of protected memory. All training state lives in regions, and is reached only
 * through loads that verify and stores that encode. A load copies out, so the bits that were
 * checked are the bits that get used. Offsets and sizes are whole granules.
 *
 * A granule with an uncorrectable word is marked lost, as hardware poisons a cache line, and fails
 * every load until it is stored again. Nothing here knows where a fault was injected, or keeps a
 * second copy. memory/fused_access.h has faster ways to sum and update a span. */
#pragma once

#include "memory/page_state.h"

/* From small to large, the units are the code's word, the granule (256 bytes, the least that can be
 * loaded), the piece, and the block that the parameter server sends.
 *
 * Work is done in pieces of this size, so that a load, its use and the store all hit L1. */
enum { PIECE_BYTES = 4096, PIECE_FLOATS = PIECE_BYTES / sizeof(float) };
enum { GRANULE_FLOATS = GRANULE_BYTES / sizeof(float) };

/* Corrects what it can, both in `out` and in the region. If any word is uncorrectable, it adds the
 * place to the memory's damage and returns false, and `out` must not be used. */
bool region_load(struct region *region, uint64_t offset, uint64_t bytes, void *out);
/* The same, past the cache, for an `out` that is aligned to 64 bytes. */
bool region_load_nontemporal(struct region *region, uint64_t offset, uint64_t bytes, void *out);
void region_store(struct region *region, uint64_t offset, uint64_t bytes, const void *in);
void region_store_zeros(struct region *region, uint64_t offset, uint64_t bytes);

/* Verifies and corrects a span as a load does, but delivers nothing and is not counted as traffic.
 * For a reader of a shared region it does nothing, because only the writer may correct. */
void region_check(struct region *region, uint64_t offset, uint64_t bytes);

/* A hint that these bytes will be loaded soon. It is no access, and may reach past the end. */
void region_prefetch(const struct region *region, uint64_t offset, uint64_t bytes);

/* Whether the granule at `offset` would load without an error. It changes and counts nothing. */
bool region_is_clean(const struct region *region, uint64_t offset);

/* The same for a span, which also fails while any SIGBUS has yet to be recorded. */
bool region_would_load(const struct region *region, uint64_t offset, uint64_t bytes);

/* Reports that a span failed to verify, and then passed when it was read again. That is how a fault
 * of the bus or of a cache shows, so it must not pass unseen. */
void region_record_misread(struct region *region, struct span span, struct miscompare bits);

/* Reports a value that passed the code but cannot be right, such as a token id out of range. */
void region_reject(struct region *region, uint64_t offset);

/* Whether the CPU reaches the region's bits only through staged copies, as on a GPU. */
static inline bool region_is_staged(const struct region *region) {
  return region->device->stage != NULL;
}

static inline bool region_is_throttled(const struct region *region) {
  return region->throttled.throttle && !region->memory->unthrottled;
}

/* Tells the memory's observer, if it has one, of an access. */
static inline void region_observe(struct region *region, enum access_event event, uint64_t offset,
                                  uint64_t bytes, const uint8_t *delivered) {
  const struct memory *memory = region->memory;
  if (memory->observer)
    memory->observer->on_access(memory->observer_context, region, event, offset, bytes, delivered);
}

/* The addresses of the data and check bits at `offset`, in the memory of the region's device. */
static inline struct stored_bits region_device_bits(const struct region *region, uint64_t offset) {
  return (struct stored_bits){region->data + offset,
                              region->check + code_check_bytes(region->code, offset)};
}

/* A span's stored bits, unverified, where the CPU can reach them: for decoding and for injecting
 * faults. The span is whole codewords, or whole granules if it is to be overwritten. On a GPU it is
 * at most GPU_STAGING_BYTES / 2, and the result lasts only until the region's next access. */
static inline struct stored_bits region_bits(const struct region *region, uint64_t offset,
                                             uint64_t bytes, enum access_intent intent) {
  if (region_is_staged(region))
    return region->device->stage(region, offset, bytes, intent);
  return region_device_bits(region, offset);
}
