/* Loads and stores of protected memory. All training state lives in regions, and is reached only
 * through loads that verify and stores that encode. A load copies out, so the bits that were
 * checked are the bits that get used. Offsets and sizes are whole granules.
 *
 * A granule with an uncorrectable word is marked lost, as hardware poisons a cache line, and fails
 * every load until it is stored again. Nothing here knows where a fault was injected, or keeps a
 * second copy. */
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
void region_store(struct region *region, uint64_t offset, uint64_t bytes, const void *in);
void region_store_zeros(struct region *region, uint64_t offset, uint64_t bytes);

/* Adds `terms` to a span of floats. It stops, and returns false, at a piece that fails to load. */
bool region_add(struct region *region, uint64_t offset, uint64_t bytes, const float *terms);

/* Verifies and corrects a span as a load does, but delivers nothing and is not counted as traffic.
 * For a reader of a shared region it does nothing, because only the writer may correct. */
void region_check(struct region *region, uint64_t offset, uint64_t bytes);

/* A fast path for a reader that wants only the sum of the 64-bit words. It verifies and counts as a
 * load does. If it meets an error or an observer, it does nothing and returns false: use a load. */
bool region_try_sum(struct region *region, uint64_t offset, uint64_t bytes, uint64_t *sum);

/* Whether one kernel may load and store the region in a single pass. That requires that nothing,
 * such as an observer or the bus monitor, needs to see the loads and the stores separately. */
bool region_allows_work_in_place(const struct region *region);

/* A caller's own loop over the stored bits of several spans, built from memory/ecc/code_loops.h for
 * the regions' code. It must stop before it stores a granule if any input did not verify, or if
 * `*poisoned` has become nonzero. It returns the number of bytes of each span that it finished. */
typedef size_t in_place_kernel(const void *parameters, const struct stored_bits *spans,
                               size_t bytes, const volatile size_t *poisoned);

enum { MAX_IN_PLACE_OPERANDS = 4 };

struct in_place_work {
  in_place_kernel *kernel;
  const void *parameters;
  uint64_t bytes; /* of each operand */
  int operand_count;
  struct in_place_operand {
    struct region *region; /* all belong to one memory */
    uint64_t offset;
    bool stored; /* the kernel loads every operand, and stores this one too */
  } operands[MAX_IN_PLACE_OPERANDS];
};

/* Runs the kernel, and counts and throttles its accesses. Returns how many leading bytes are done,
 * which is 0 unless every region allows work in place. The caller does the rest by loads and
 * stores, which correct or report any error. */
uint64_t region_try_in_place(const struct in_place_work *work);

/* A hint that these bytes will be loaded soon. It is no access, and may reach past the end. */
void region_prefetch(const struct region *region, uint64_t offset, uint64_t bytes);

/* Whether the granule at `offset` would load without an error. It changes and counts nothing. */
bool region_is_clean(const struct region *region, uint64_t offset);

/* Reports a value that passed the code but cannot be right, such as a token id out of range. */
void region_reject(struct region *region, uint64_t offset);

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
  if (region->device->stage)
    return region->device->stage(region, offset, bytes, intent);
  return region_device_bits(region, offset);
}
