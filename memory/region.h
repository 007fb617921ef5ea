/* Protected memory. All training state lives in regions, and is reached only through loads that
 * verify and stores that encode. A load copies out, so the bits that were checked are the bits
 * that get used. Offsets and sizes are whole granules.
 *
 * A granule with an uncorrectable word is marked lost, as hardware poisons a line, and fails every
 * load until it is stored again. Nothing here knows where a fault was put, or keeps a second copy.
 */
#ifndef MEMORY_REGION_H
#define MEMORY_REGION_H

#include "base/arena.h"
#include "memory/damage.h"
#include "memory/device/gpu.h"
#include "memory/dram/bus_monitor.h"
#include "memory/ecc/code.h"
#include "memory/tier/throttle.h"

/* Work is done in pieces of this size, so that a load, its use and the store all meet in L1. */
enum { PIECE_BYTES = 4096, PIECE_FLOATS = PIECE_BYTES / sizeof(float) };
enum { GRANULE_FLOATS = GRANULE_BYTES / sizeof(float) };

enum { PAGE_BYTES = 4096, MAX_VANISHED = 64 };

/* A codeword that did not verify, or a span that the kernel took away. */
struct finding {
  struct span span;
  enum word_state state;
  bool bus_error;
  uint64_t syndrome;
  uint64_t found_ns;
  uint64_t decode_ns;
};

/* A check is a load whose data nobody uses: by the scrubber, or to prove a repair. */
enum moment { BEFORE_LOAD, AFTER_LOAD, BEFORE_STORE, AFTER_STORE, BEFORE_CHECK, AFTER_CHECK };

struct region;

/* `delivered` is what the reader was given, after a load that succeeded; otherwise NULL. A GPU's
 * kernel keeps nothing that it loads, so AFTER_LOAD comes just before it runs, with AS_STORED: it
 * will be given each granule that verifies as it stands, and the rest will be loaded again. */
extern const uint8_t AS_STORED[];
typedef void region_observer(void *context, struct region *region, enum moment moment,
                             uint64_t offset, uint64_t bytes, const uint8_t *delivered);

/* All zero for a page that has never had an error. The counts start again in a new frame. */
struct page {
  uint32_t spare; /* 1 + the spare frame that it has moved to */
  uint32_t corrected;
  uint16_t lost;   /* a bit for each granule */
  uint16_t mended; /* likewise: stored again since the last uncorrectable error was counted */
  uint8_t uncorrectable;
  bool due; /* for retirement */
};

/* Several processes may map one copy of a region. Only its lender stores to it, corrects it and
 * retires its pages. A borrower corrects just what it has loaded, and lists what it cannot. */
enum region_sharing { SHARING_PRIVATE, SHARING_WRITER, SHARING_READER };

/* Where in a file a lent region begins. */
struct backing {
  int fd;
  uint64_t offset;
};

struct region {
  enum region_id id;
  enum region_sharing sharing;
  struct backing backing;
  struct gpu *gpu; /* NULL unless it lies there; then memory/device/host_view.h reaches its bits */
  const struct device *device;
  uint8_t *data; /* on a page boundary */
  uint8_t *check;
  uint8_t *end; /* of the page in which those end */
  uint64_t bytes;
  uint32_t element_bytes;
  const struct code *code;
  const struct code_kernels *kernels;
  uint64_t moved_bytes; /* data loaded plus data stored */
  uint64_t last_load;   /* its offset */
  struct page *pages;
  uint64_t first_frame;
  uint64_t lost_pages, due_pages;
  struct throttle_lane lane;
  region_observer *observer;
  void *observer_context;
  struct memory *memory;
};

/* A page moves to a spare frame after `threshold` corrected errors, or a second uncorrectable one.
 */
struct retirement {
  uint64_t threshold; /* 0 turns retirement off */
  uint64_t spares;
  uint64_t retired;
  uint64_t refused; /* for want of a spare */
};

struct memory_listener {
  void (*on_finding)(void *context, const struct finding *finding);
  void (*on_retirement)(void *context, struct span page, bool done);
  void (*on_orphan)(void *context, struct span span); /* see struct damage */
  void *context;
};

/* Addresses whose contents bus_error.c has replaced by zeros. */
struct vanished {
  uint8_t *start;
  uint64_t bytes;
};

/* One rank's regions, and what their loads have found. */
struct memory {
  struct region regions[REGION_COUNT];
  const struct device *device;
  enum isa isa;
  struct throttle throttles[REGION_COUNT]; /* each under the first region of its tier */
  bool unpaced;
  struct bus bus;
  uint64_t frames;       /* of all the regions; the spares follow */
  struct damage damage;  /* uncorrectable and not yet taken for repair */
  uint64_t damage_ns;    /* when the first of it was found */
  uint64_t wasted_bytes; /* of memory_moved_bytes(), those that the kept step did not need */
  uint64_t cache_bytes;  /* moved to fill, update and write back a cache's copies */
  struct retirement retirement;
  struct memory_listener listener;
  struct vanished vanished[MAX_VANISHED];
  _Atomic size_t vanished_count;
};

/* Zeroed, a region lies in the common arena, at the machine's own pace. */
struct region_options {
  struct arena *arena;
  enum region_sharing sharing;
  struct backing backing;
  bool paced;
  enum region_id throttle;
};

struct memory_options {
  uint64_t bytes[REGION_COUNT];
  bool bf16; /* the weights */
  const struct code *code;
  enum isa isa;
  struct retirement retirement;
  struct region_options regions[REGION_COUNT];
  struct throttle throttles[REGION_COUNT];
  struct bus_options bus;
  struct gpu *gpu;
};

/* Contents are undefined until stored. */
void memory_allocate(struct memory *memory, const struct memory_options *options,
                     struct arena *arena);

/* While they are not paced, modelled tiers neither take time nor count. */
void memory_set_paced(struct memory *memory, bool paced);

/* Has modelled tiers write back the blocks that they have at hand, and make the waits that they
 * have put off. */
void memory_flush(struct memory *memory);

/* Data moved but for `cache_bytes`, and for `redundancy`, whose traffic counts as protection. */
uint64_t memory_moved_bytes(const struct memory *memory);

/* memory_write_off() counts all traffic since the mark as wasted. */
struct traffic_mark {
  uint64_t moved_bytes;
  uint64_t wasted_bytes;
};
struct traffic_mark memory_mark(const struct memory *memory);
void memory_write_off(struct memory *memory, struct traffic_mark mark);

/* Corrects what it can, in the region too. If any word is beyond that, it adds the place to the
 * memory's damage and returns false: `out` must then not be used. */
bool region_load(struct region *region, uint64_t offset, uint64_t bytes, void *out);

/* A short cut for a reader that wants only the sum of the 64-bit words. It verifies and counts as a
 * load does. If anything is amiss or is watching, it does nothing and returns false: use a load. */
bool region_try_sum(struct region *region, uint64_t offset, uint64_t bytes, uint64_t *sum);

/* Whether nothing needs to see its loads and stores apart, so that one kernel may do both. */
bool region_allows_work_in_place(const struct region *region);

/* A load, the addition of floats, and a store. It stops at a piece that fails to load. */
bool region_add(struct region *region, uint64_t offset, uint64_t bytes, const float *terms);

/* A short cut for AdamW on the same span of all three owned regions. It returns how many of the
 * first bytes it did, and leaves the rest to loads and stores. */
uint64_t memory_try_update(struct memory *memory, const struct adamw_step *step, struct span owned,
                           uint64_t gradients_offset);

/* A load without a reader. It is not counted as traffic, and is left to the lender. */
void region_check(struct region *region, uint64_t offset, uint64_t bytes);

/* A hint that these bytes will be loaded soon. It is no access, and may reach past the end. */
void region_prefetch(const struct region *region, uint64_t offset, uint64_t bytes);

void region_store(struct region *region, uint64_t offset, uint64_t bytes, const void *in);
void region_store_zeros(struct region *region, uint64_t offset, uint64_t bytes);

/* Whether a granule would load without a finding. It changes and counts nothing. */
bool region_is_clean(const struct region *region, uint64_t offset);

/* Reports a value that passed the code but cannot be right, such as a token id out of range. */
void region_reject(struct region *region, uint64_t offset);

/* Marks a span as lost, to be rebuilt. It is no error, and counts against no page. */
void region_forget(struct region *region, uint64_t offset, uint64_t bytes);

/* Moves a page to the next spare frame, as an earlier process did. `frame` is its first one. */
void memory_retire_again(struct memory *memory, uint64_t frame);

/* Clears every page's count of errors. */
void memory_forgive(struct memory *memory);

bool region_is_lost(const struct region *region, uint64_t offset);
bool region_is_all_lost(const struct region *region, uint64_t offset, uint64_t bytes);

/* The address in modelled DRAM. Retiring a page changes this, and not its place in the region. */
uint64_t region_physical(const struct region *region, uint64_t offset);

#endif
