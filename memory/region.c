#include "memory/region.h"

#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "memory/device/fused_ops.h"
#include "memory/device/host_view.h"
#include "memory/page_state.h"

#define COLD_REGION_BYTES (16 * MIB)

const uint8_t AS_STORED[1];

static void allocate_bits(struct region *region, struct arena *arena) {
  arena_align(arena, PAGE_BYTES);
  region->data = arena_take(arena, round_up(region->bytes, PAGE_BYTES), 1);
  region->check = arena_take(arena, code_check_bytes(region->code, region->bytes), 1);
  arena_align(arena, PAGE_BYTES);
  region->end = arena->base ? arena->base + arena->used_bytes : NULL;
}

void memory_allocate(struct memory *memory, const struct memory_options *options,
                     struct arena *arena) {
  *memory =
      (struct memory){.device = options->gpu ? device_gpu(options->gpu) : device_cpu(options->isa),
                      .isa = options->isa,
                      .retirement = options->retirement};
  memcpy(memory->throttles, options->throttles, sizeof memory->throttles);
  for (enum region_id id = 0; id < REGION_COUNT; id++) {
    const struct region_options *own = &options->regions[id];
    struct region *region = &memory->regions[id];
    *region = (struct region){
        .id = id,
        .sharing = own->sharing,
        .backing = own->backing,
        .gpu = options->gpu,
        .device = memory->device,
        .bytes = options->bytes[id],
        .element_bytes = id == REGION_WEIGHTS && options->bf16 ? sizeof(uint16_t) : sizeof(float),
        .code = options->code,
        .kernels = options->code->kernels[options->isa],
        .first_frame = memory->frames,
        .lane = {own->paced ? &memory->throttles[own->throttle] : NULL, options->bytes[id]},
        .memory = memory};
    memory->frames += divide_up(region->bytes, PAGE_BYTES);
    if (region->gpu)
      memset(&region->gpu->desk->views[id], 0, offsetof(struct gpu_view, data));
    allocate_bits(region, own->arena && region->bytes > 0 ? own->arena : arena);
  }
  for (struct region *region = memory->regions; region < memory->regions + REGION_COUNT; region++)
    region->pages = arena_take(arena, divide_up(region->bytes, PAGE_BYTES), sizeof *region->pages);
  bus_allocate(&memory->bus, &options->bus, memory->frames * PAGE_BYTES, arena);
}

void memory_set_paced(struct memory *memory, bool paced) {
  memory->unpaced = !paced;
}

void memory_flush(struct memory *memory) {
  for (enum region_id id = 0; id < REGION_COUNT; id++)
    throttle_flush(&memory->regions[id].lane);
}

uint64_t memory_moved_bytes(const struct memory *memory) {
  uint64_t bytes = 0;
  for (enum region_id id = 0; id < REGION_COUNT; id++)
    bytes += id == REGION_REDUNDANCY ? 0 : memory->regions[id].moved_bytes;
  return bytes - memory->cache_bytes;
}

struct traffic_mark memory_mark(const struct memory *memory) {
  return (struct traffic_mark){memory_moved_bytes(memory), memory->wasted_bytes};
}

void memory_write_off(struct memory *memory, struct traffic_mark mark) {
  memory->wasted_bytes = mark.wasted_bytes + memory_moved_bytes(memory) - mark.moved_bytes;
}

static void observe(struct region *region, enum moment moment, uint64_t offset, uint64_t bytes,
                    const uint8_t *delivered) {
  if (region->observer)
    region->observer(region->observer_context, region, moment, offset, bytes, delivered);
}

static bool is_paced(const struct region *region) {
  return region->lane.throttle && !region->memory->unpaced;
}

static uint64_t begin_access(struct region *region, struct paced_access access) {
  return is_paced(region) ? throttle_begin(&region->lane, access) : 0;
}

/* The bus never sees an update, since nothing works in place while the bus is watched. */
static void end_access(struct region *region, struct paced_access access, uint64_t start_ns) {
  if (is_paced(region))
    throttle_end(&region->lane, access, start_ns);
  if (region->memory->bus.modelling || region->memory->bus.recording)
    pages_put_on_bus(region, access.offset, access.bytes, access.kind == PACED_STORE);
}

/* Decodes the words of a granule that is already copied to `out`. */
static bool decode_granule(struct region *region, uint64_t offset, uint8_t *out,
                           uint64_t since_ns) {
  const struct code *code = region->code;
  bool intact = true;
  for (uint64_t at = 0; at < GRANULE_BYTES; at += code->word_bytes) {
    struct finding finding = {.span = {region->id, offset + at, code->word_bytes},
                              .found_ns = since_ns};
    uint8_t check[MAX_CHECK_BYTES];
    memcpy(check, view_of(region, offset + at, code->word_bytes, TO_READ).check, code->check_bytes);
    finding.state = code->decode(out + at, check, &finding.syndrome);
    if (finding.state == WORD_CLEAN)
      continue;
    if (finding.state == WORD_CORRECTED && region->sharing != SHARING_READER) {
      struct bits bits = view_of(region, offset + at, code->word_bytes, TO_ALTER);
      memcpy(bits.data, out + at, code->word_bytes);
      memcpy(bits.check, check, code->check_bytes);
    }
    intact &= finding.state == WORD_CORRECTED;
    finding.decode_ns = clock_now_ns() - since_ns;
    pages_record(region, &finding);
    since_ns = clock_now_ns();
  }
  return intact;
}

static bool copy_verified(const struct region *region, uint64_t offset, uint64_t bytes,
                          uint8_t *out) {
  struct bits bits = view_of(region, offset, bytes, TO_READ);
  return region->kernels->load(out, bits.data, bits.check, bytes);
}

bool region_is_clean(const struct region *region, uint64_t offset) {
  _Alignas(64) uint8_t unused[GRANULE_BYTES];
  return !region_is_lost(region, offset) &&
         copy_verified(region, offset - offset % GRANULE_BYTES, GRANULE_BYTES, unused);
}

/* Loads a piece again, a granule at a time, to find what made it fail. */
static bool load_slowly(struct region *region, uint64_t offset, uint64_t bytes, uint8_t *out) {
  bool intact = true;
  uint64_t since_ns = clock_now_ns();
  for (uint64_t at = 0; at < bytes; at += GRANULE_BYTES) {
    bool clean = copy_verified(region, offset + at, GRANULE_BYTES, out + at);
    pages_record_vanished(region->memory);
    if (region_is_lost(region, offset + at)) {
      pages_relist(region, offset + at);
      intact = false;
    } else if (!clean) {
      intact &= decode_granule(region, offset + at, out + at, since_ns);
      since_ns = clock_now_ns();
    }
  }
  return intact;
}

/* Asked after the span has been read. */
static bool is_all_there(const struct region *region, uint64_t offset, uint64_t bytes) {
  return region->memory->vanished_count == 0 &&
         !(region->lost_pages && pages_any_lost(region, offset, bytes));
}

static bool load_piece(struct region *region, uint64_t offset, uint64_t bytes, uint8_t *out) {
  bool clean = copy_verified(region, offset, bytes, out) && is_all_there(region, offset, bytes);
  if (region->gpu && !gpu_ok(region->gpu)) /* what came from it says nothing of its memory */
    return false;
  return clean || load_slowly(region, offset, bytes, out);
}

bool region_load(struct region *region, uint64_t offset, uint64_t bytes, void *out) {
  bool intact = true;
  observe(region, BEFORE_LOAD, offset, bytes, NULL);
  struct paced_access load = {PACED_LOAD, offset, bytes};
  uint64_t start_ns = begin_access(region, load);
  for (uint64_t at = 0; at < bytes; at += PIECE_BYTES)
    intact &=
        load_piece(region, offset + at, min_u64(PIECE_BYTES, bytes - at), (uint8_t *)out + at);
  end_access(region, load, start_ns);
  region->last_load = offset;
  region->moved_bytes += bytes;
  observe(region, AFTER_LOAD, offset, bytes, intact ? out : NULL);
  if (region->due_pages)
    pages_retire_due(region, offset, bytes);
  return intact;
}

void region_prefetch(const struct region *region, uint64_t offset, uint64_t bytes) {
  uint64_t end = region->gpu ? 0 : min_u64(offset + bytes, region->bytes);
  for (uint64_t at = offset; at < end; at += 64)
    __builtin_prefetch(region->data + at, 0, 2);
}

static bool allows_short_cuts(const struct region *region) {
  return !region->gpu && !region->observer && !region->lost_pages && !region->due_pages;
}

bool region_try_sum(struct region *region, uint64_t offset, uint64_t bytes, uint64_t *sum) {
  if (!allows_short_cuts(region))
    return false;
  struct bits bits = view_in_place(region, offset);
  struct paced_access load = {PACED_LOAD, offset, bytes};
  uint64_t start_ns = begin_access(region, load);
  bool done = region->kernels->load_sum(sum, bits.data, bits.check, bytes) &&
              region->memory->vanished_count == 0;
  if (done)
    end_access(region, load, start_ns);
  region->moved_bytes += done ? bytes : 0;
  return done;
}

bool region_allows_work_in_place(const struct region *region) {
  return allows_short_cuts(region) && region->sharing == SHARING_PRIVATE &&
         !region->memory->bus.modelling && !region->memory->bus.recording &&
         region->memory->vanished_count == 0;
}

bool region_add(struct region *region, uint64_t offset, uint64_t bytes, const float *terms) {
  _Alignas(64) float piece[PIECE_FLOATS];
  uint64_t at = 0;
  if (region_allows_work_in_place(region)) {
    uint64_t start_ns = begin_access(region, (struct paced_access){PACED_UPDATE, offset, bytes});
    at = region->kernels->add(view_in_place(region, offset), terms, bytes);
    end_access(region, (struct paced_access){PACED_UPDATE, offset, at}, start_ns);
    region->moved_bytes += 2 * at;
    if (region->memory
            ->vanished_count) /* it may have added to the zeros that took a page's place */
      pages_record_vanished(region->memory);
    if (region->lost_pages && pages_any_lost(region, offset, at))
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

/* One kernel made all of an update's accesses, so each region is charged the share of its time that
 * it has of the traffic: a load and a store of each owned array, and a load of gradients. */
static void pace_update(struct region *const *regions, struct span done, uint64_t gradients_offset,
                        uint64_t took_ns) {
  double pass_ns = (double)took_ns / (2 * UPDATE_ARRAYS - 1);
  struct paced_access update = {PACED_UPDATE, done.offset, done.bytes};
  struct paced_access load = {PACED_LOAD, gradients_offset, done.bytes};
  for (int i = 0; i < UPDATE_ARRAYS; i++) {
    if (!is_paced(regions[i]))
      continue;
    if (region_is_owned(regions[i]->id))
      throttle_charge(&regions[i]->lane, update, 2 * pass_ns);
    else
      throttle_charge(&regions[i]->lane, load, pass_ns);
  }
}

uint64_t memory_try_update(struct memory *memory, const struct adamw_step *step, struct span owned,
                           uint64_t gradients_offset) {
  struct region *regions[UPDATE_ARRAYS] = {
      &memory->regions[REGION_MASTER], &memory->regions[REGION_MOMENT1],
      &memory->regions[REGION_MOMENT2], &memory->regions[REGION_GRADIENTS]};
  struct bits arrays[UPDATE_ARRAYS];
  bool paced = false;
  for (int i = 0; i < UPDATE_ARRAYS; i++) {
    if (!region_allows_work_in_place(regions[i]))
      return 0;
    paced |= is_paced(regions[i]);
    arrays[i] = view_in_place(regions[i],
                              region_is_owned(regions[i]->id) ? owned.offset : gradients_offset);
  }
  uint64_t start_ns = paced ? clock_now_ns() : 0;
  uint64_t done = regions[0]->kernels->update(step, arrays, owned.bytes,
                                              (const volatile size_t *)&memory->vanished_count);
  if (paced)
    pace_update(regions, (struct span){owned.region, owned.offset, done}, gradients_offset,
                clock_now_ns() - start_ns);
  pages_record_vanished(memory);
  for (int i = 0; i < UPDATE_ARRAYS; i++)
    regions[i]->moved_bytes += region_is_owned(regions[i]->id) ? 2 * done : done;
  return done;
}

static void check_piece(struct region *region, uint64_t offset, uint64_t bytes) {
  _Alignas(64) uint8_t unused[PIECE_BYTES];
  uint64_t sum = 0;
  struct bits bits = view_in_place(region, offset);
  if (region->gpu || !region->kernels->load_sum(&sum, bits.data, bits.check, bytes) ||
      !is_all_there(region, offset, bytes))
    load_piece(region, offset, bytes, unused);
}

void region_check(struct region *region, uint64_t offset, uint64_t bytes) {
  if (region->sharing == SHARING_READER)
    return;
  if (region->gpu && bytes > PIECE_BYTES) {
    fused_check(region, offset, bytes);
    return;
  }
  if (region->gpu) /* it is the device's memory that is in question */
    view_close(region);
  for (uint64_t at = offset, end = offset + bytes; at < end; at += PIECE_BYTES) {
    uint64_t piece = min_u64(PIECE_BYTES, end - at);
    observe(region, BEFORE_CHECK, at, piece, NULL);
    struct paced_access load = {PACED_LOAD, at, piece};
    uint64_t start_ns = begin_access(region, load);
    check_piece(region, at, piece);
    end_access(region, load, start_ns);
    observe(region, AFTER_CHECK, at, piece, NULL);
    if (region->due_pages)
      pages_retire_due(region, at, piece);
  }
}

static void encode(struct region *region, uint64_t offset, uint64_t bytes, const uint8_t *in) {
  /* Unless it was just loaded, a piece of a large region is not in the cache, and need not be read.
   */
  const struct code_kernels *kernels = region->kernels;
  bool cold = region->bytes > COLD_REGION_BYTES && offset != region->last_load && !region->gpu;
  for (uint64_t at = 0, part = 0; at < bytes; at += part) {
    part = region->gpu ? min_u64(PIECE_BYTES, bytes - at) : bytes;
    struct bits bits = view_of(region, offset + at, part, TO_OVERWRITE);
    (cold ? kernels->store_past_cache : kernels->store)(bits.data, bits.check, in + at, part);
  }
}

void region_store(struct region *region, uint64_t offset, uint64_t bytes, const void *in) {
  observe(region, BEFORE_STORE, offset, bytes, NULL);
  struct paced_access store = {PACED_STORE, offset, bytes};
  uint64_t start_ns = begin_access(region, store);
  encode(region, offset, bytes, in);
  if (region->sharing == SHARING_WRITER) /* or a store past the cache could outlast the next vote */
    atomic_thread_fence(memory_order_seq_cst);
  end_access(region, store, start_ns);
  if (region->lost_pages)
    pages_clear_lost(region, offset, bytes);
  /* A page that vanished under the store may have taken the store's first bytes with it. */
  if (region->memory->vanished_count)
    pages_record_vanished(region->memory);
  region->moved_bytes += bytes;
  observe(region, AFTER_STORE, offset, bytes, NULL);
}

void region_store_zeros(struct region *region, uint64_t offset, uint64_t bytes) {
  static _Alignas(64) const uint8_t zeros[PIECE_BYTES];
  if (region->gpu) {
    fused_run(region->gpu, &(struct fused){.op = {.kind = GPU_NOISE, .bytes = bytes},
                                           .operands = {{region, offset}}});
    return;
  }
  for (uint64_t at = 0; at < bytes; at += PIECE_BYTES)
    region_store(region, offset + at, min_u64(PIECE_BYTES, bytes - at), zeros);
}

void region_reject(struct region *region, uint64_t offset) {
  uint64_t bytes = region->code->word_bytes;
  pages_record(region, &(struct finding){.span = {region->id, offset - offset % bytes, bytes},
                                         .state = WORD_UNCORRECTABLE,
                                         .found_ns = clock_now_ns()});
}
