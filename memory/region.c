#include "memory/region.h"

#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"

void memory_carve(struct memory *memory, const struct memory_options *options,
                  struct arena *arena) {
  *memory = (struct memory){0};
  for (enum region_id id = 0; id < REGION_COUNT; id++) {
    struct region *region = &memory->regions[id];
    *region = (struct region){.id = id,
                              .bytes = options->bytes[id],
                              .element_bytes = options->element_bytes,
                              .code = options->code,
                              .kernels = options->code->kernels[options->isa],
                              .memory = memory};
    region->data = arena_take(arena, region->bytes, 1);
    region->check = arena_take(arena, code_check_bytes(region->code, region->bytes), 1);
  }
}

uint64_t memory_moved_bytes(const struct memory *memory) {
  uint64_t bytes = 0;
  for (enum region_id id = 0; id < REGION_COUNT; id++)
    bytes += id == REGION_REDUNDANCY ? 0 : memory->regions[id].moved_bytes;
  return bytes;
}

struct traffic_mark memory_mark(const struct memory *memory) {
  return (struct traffic_mark){memory_moved_bytes(memory), memory->wasted_bytes};
}

void memory_write_off(struct memory *memory, struct traffic_mark mark) {
  memory->wasted_bytes = mark.wasted_bytes + memory_moved_bytes(memory) - mark.moved_bytes;
}

static uint8_t *check_at(const struct region *region, uint64_t offset) {
  return region->check + code_check_bytes(region->code, offset);
}

static void observe(struct region *region, enum moment moment, uint64_t offset, uint64_t bytes,
                    const uint8_t *delivered) {
  if (region->observer)
    region->observer(region->observer_context, region, moment, offset, bytes, delivered);
}

static void report(struct memory *memory, const struct finding *finding) {
  if (finding->state == WORD_UNCORRECTABLE) {
    if (memory->damage.count == 0)
      memory->damage_ns = finding->found_ns;
    uint64_t granule = finding->offset / GRANULE_BYTES * GRANULE_BYTES;
    damage_add(&memory->damage, (struct span){finding->region, granule, GRANULE_BYTES});
  }
  if (memory->on_finding)
    memory->on_finding(memory->finding_context, finding);
}

/* Decodes the words of a granule that is already copied to `out`. */
static bool decode_granule(struct region *region, uint64_t offset, uint8_t *out,
                           uint64_t since_ns) {
  const struct code *code = region->code;
  bool intact = true;
  for (uint64_t at = 0; at < GRANULE_BYTES; at += code->word_bytes) {
    struct finding finding = {.region = region->id, .offset = offset + at, .found_ns = since_ns};
    uint8_t check[MAX_CHECK_BYTES];
    memcpy(check, check_at(region, offset + at), code->check_bytes);
    finding.state = code->decode(out + at, check, &finding.syndrome);
    if (finding.state == WORD_CLEAN)
      continue;
    if (finding.state == WORD_CORRECTED) {
      memcpy(region->data + offset + at, out + at, code->word_bytes);
      memcpy(check_at(region, offset + at), check, code->check_bytes);
    }
    intact &= finding.state == WORD_CORRECTED;
    finding.decode_ns = clock_now_ns() - since_ns;
    report(region->memory, &finding);
    since_ns = clock_now_ns();
  }
  return intact;
}

static bool copy_verified(const struct region *region, uint64_t offset, uint64_t bytes,
                          uint8_t *out) {
  return region->kernels->load(out, region->data + offset, check_at(region, offset), bytes);
}

/* Loads a piece again, a granule at a time, to find what made it fail. */
static bool load_slowly(struct region *region, uint64_t offset, uint64_t bytes, uint8_t *out) {
  bool intact = true;
  uint64_t since_ns = clock_now_ns();
  for (uint64_t at = 0; at < bytes; at += GRANULE_BYTES) {
    if (!copy_verified(region, offset + at, GRANULE_BYTES, out + at)) {
      intact &= decode_granule(region, offset + at, out + at, since_ns);
      since_ns = clock_now_ns();
    }
  }
  return intact;
}

bool region_load(struct region *region, uint64_t offset, uint64_t bytes, void *out) {
  bool intact = true;
  observe(region, BEFORE_LOAD, offset, bytes, NULL);
  for (uint64_t at = 0; at < bytes; at += PIECE_BYTES) {
    uint64_t piece = min_u64(PIECE_BYTES, bytes - at);
    if (!copy_verified(region, offset + at, piece, (uint8_t *)out + at))
      intact &= load_slowly(region, offset + at, piece, (uint8_t *)out + at);
  }
  region->moved_bytes += bytes;
  observe(region, AFTER_LOAD, offset, bytes, intact ? out : NULL);
  return intact;
}

void region_store(struct region *region, uint64_t offset, uint64_t bytes, const void *in) {
  observe(region, BEFORE_STORE, offset, bytes, NULL);
  region->kernels->store(region->data + offset, check_at(region, offset), in, bytes);
  region->moved_bytes += bytes;
  observe(region, AFTER_STORE, offset, bytes, NULL);
}

void region_store_zeros(struct region *region, uint64_t offset, uint64_t bytes) {
  static _Alignas(64) const uint8_t zeros[PIECE_BYTES];
  for (uint64_t at = 0; at < bytes; at += PIECE_BYTES)
    region_store(region, offset + at, min_u64(PIECE_BYTES, bytes - at), zeros);
}

void region_reject(struct region *region, uint64_t offset) {
  uint64_t word = offset / region->code->word_bytes * region->code->word_bytes;
  report(region->memory, &(struct finding){.region = region->id,
                                           .state = WORD_UNCORRECTABLE,
                                           .offset = word,
                                           .found_ns = clock_now_ns()});
}
