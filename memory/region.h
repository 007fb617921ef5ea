/* Protected memory. All training state lives in regions, and is reached only through loads that
 * verify and stores that encode. A load copies out, so the bits that were checked are the bits
 * that get used. Offsets and sizes are whole granules.
 *
 * Nothing here knows where a fault was put, or keeps a second copy of anything. */
#ifndef MEMORY_REGION_H
#define MEMORY_REGION_H

#include "base/arena.h"
#include "memory/code.h"
#include "memory/damage.h"

/* Work is done in pieces of this size, so that a load, its use and the store all meet in L1. */
enum { PIECE_BYTES = 4096, PIECE_FLOATS = PIECE_BYTES / sizeof(float) };

/* A codeword that did not verify. */
struct finding {
  enum region_id region;
  enum word_state state;
  uint64_t offset;
  uint64_t syndrome;
  uint64_t found_ns;
  uint64_t decode_ns;
};

enum moment { BEFORE_LOAD, AFTER_LOAD, BEFORE_STORE, AFTER_STORE };

struct region;

/* `delivered` is what the reader was given, after a load that succeeded; otherwise NULL. */
typedef void region_observer(void *context, struct region *region, enum moment moment,
                             uint64_t offset, uint64_t bytes, const uint8_t *delivered);

struct region {
  enum region_id id;
  uint8_t *data;
  uint8_t *check;
  uint64_t bytes;
  uint32_t element_bytes;
  const struct code *code;
  const struct code_kernels *kernels;
  uint64_t moved_bytes; /* data loaded plus data stored */
  region_observer *observer;
  void *observer_context;
  struct memory *memory;
};

/* One rank's regions, and what their loads have found. */
struct memory {
  struct region regions[REGION_COUNT];
  struct damage damage;  /* uncorrectable and not yet taken for repair */
  uint64_t damage_ns;    /* when the first of it was found */
  uint64_t wasted_bytes; /* of memory_moved_bytes(), those that the kept step did not need */
  void (*on_finding)(void *context, const struct finding *finding);
  void *finding_context;
};

struct memory_options {
  uint64_t bytes[REGION_COUNT];
  uint32_t element_bytes;
  const struct code *code;
  enum isa isa;
};

/* Contents are undefined until stored. */
void memory_carve(struct memory *memory, const struct memory_options *options, struct arena *arena);

/* Data moved in every region but `redundancy`, whose traffic counts as protection. */
uint64_t memory_moved_bytes(const struct memory *memory);

/* memory_write_off() counts all traffic since the mark as wasted. */
struct traffic_mark {
  uint64_t moved_bytes;
  uint64_t wasted_bytes;
};
struct traffic_mark memory_mark(const struct memory *memory);
void memory_write_off(struct memory *memory, struct traffic_mark mark);

/* Corrects what it can, in the region too. If any word is beyond that, it adds the place to the
 * memory's damage, leaves the word as it is, and returns false: `out` must then not be used. */
bool region_load(struct region *region, uint64_t offset, uint64_t bytes, void *out);
void region_store(struct region *region, uint64_t offset, uint64_t bytes, const void *in);
void region_store_zeros(struct region *region, uint64_t offset, uint64_t bytes);

/* Reports a value that passed the code but cannot be right, such as a token id out of range. */
void region_reject(struct region *region, uint64_t offset);

#endif
