#include "tools/lifetime/module_life.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/heap.h"
#include "base/numbers.h"
#include "memory/region.h"

enum {
  /* Where a read can fail, at least one in four does, so this many miss once in 10,000 times. */
  LINES_READ = 32,
  /* How a kind of fault is tried before it is taken to be harmless when alone. */
  TRIED_FAULTS = 256,
  TRIED_LINES = 4,
};

static double hours_of(uint64_t ns) {
  return clock_seconds(ns) / 3600;
}

static bool fails_alone_in_a_sample(struct faulty_reader *reader, enum fault_kind kind, int lanes) {
  for (int i = 0; i < TRIED_FAULTS; i++) {
    struct fault fault = {.kind = kind, .lanes = lanes, .permanent = true};
    struct footprint footprint = faulty_reader_place(reader, fault, 1, &reader->random);
    struct fault_list alone = {&footprint, 1};
    if (faulty_reader_read_newest(reader, alone, 1, TRIED_LINES).first != CLASS_NONE)
      return true;
  }
  return false;
}

/* Nearly every fault is alone, and decoding those that the code always corrects would take nearly
 * all of the time. */
void module_life_open(struct module_life *module, const struct lifetime_settings *settings) {
  const struct fit_table *table = &settings->table;
  *module = (struct module_life){.settings = settings};
  faulty_reader_init(&module->reader, &settings->dram, settings->seed);
  for (enum fault_kind kind = 0; kind < FAULT_KINDS; kind++)
    for (int lanes = 0; lanes <= FIT_MAX_LANES; lanes++)
      if (table->by_lanes[kind][0][lanes] + table->by_lanes[kind][1][lanes] > 0)
        module->can_fail_alone[kind][lanes] = fails_alone_in_a_sample(&module->reader, kind, lanes);
}

void module_life_close(struct module_life *module) {
  free(module->footprints);
  free(module->gone_h);
}

void module_life_renew(struct module_life *module, uint64_t ranks) {
  module->ranks = ranks;
  module->spare_frames = module->settings->spare_frames;
  module->count = 0;
}

static uint64_t pages_under(const struct module_life *module, enum fault_kind kind) {
  const struct dram *dram = &module->settings->dram;
  uint64_t of_row = divide_up(dram->row_bytes, PAGE_BYTES);
  uint64_t of_bank = of_row * dram->shape.rows;
  uint64_t of_rank = of_bank * dram->shape.banks;
  switch (kind) {
  case FAULT_COLUMN:
    return dram->shape.rows;
  case FAULT_ROW:
    return of_row;
  case FAULT_BANK:
    return of_bank;
  case FAULT_MULTI_BANK:
    return min_u64(of_rank, of_bank + of_rank / 2);
  case FAULT_CHIP:
  case FAULT_PIN:
    return of_rank;
  case FAULT_MULTI_RANK:
    return of_rank * module->ranks;
  default:
    return 1;
  }
}

/* How long a page with a permanent fault takes to reach `memory.retire` corrected errors. It is
 * infinite if that takes over a day, since the count is then cleared. */
static double hours_to_threshold(const struct lifetime_settings *settings, enum fault_kind kind) {
  const struct dram *dram = &settings->dram;
  if (kind == FAULT_BIT && dram->code->on_die_check) /* the host never sees this error */
    return INFINITY;
  uint64_t wrong_words =
      kind <= FAULT_COLUMN ? 1 : min_u64(dram->row_bytes, PAGE_BYTES) / dram->word_bytes;
  double reads_per_hour = 1 / hours_of(settings->read_every_ns);
  if (settings->scrub_ns)
    reads_per_hour += 1 / hours_of(settings->scrub_ns);
  double hours = (double)divide_up(settings->retire, wrong_words) / reads_per_hour;
  return hours <= HOURS_PER_DAY ? hours : INFINITY;
}

/* Takes the spare frames for a permanent fault, and returns the hours until it is gone. A fault
 * with too many pages uses up the spares, and stays. */
static double retire_pages(struct module_life *module, enum fault_kind kind) {
  double hours = module->settings->retire ? hours_to_threshold(module->settings, kind) : INFINITY;
  if (isinf(hours))
    return hours;
  uint64_t pages = pages_under(module, kind);
  bool enough = pages <= module->spare_frames;
  module->spare_frames -= min_u64(pages, module->spare_frames);
  return enough ? hours : INFINITY;
}

/* The scrubber is equally likely to be anywhere in its pass when a fault comes. */
static double hours_until_scrubbed(const struct lifetime_settings *settings,
                                   struct random *random) {
  return settings->scrub_ns ? random_fraction(random) * hours_of(settings->scrub_ns) : INFINITY;
}

static void forget_gone_faults(struct module_life *module, double now_h) {
  size_t kept = 0;
  for (size_t i = 0; i < module->count; i++) {
    if (module->gone_h[i] <= now_h)
      continue;
    module->footprints[kept] = module->footprints[i];
    module->gone_h[kept++] = module->gone_h[i];
  }
  module->count = kept;
}

static void append(struct module_life *module, struct footprint footprint, double gone_h) {
  if (module->count == module->capacity) {
    module->capacity = 2 * module->capacity + 4;
    module->footprints = heap_realloc(module->footprints, module->capacity, sizeof footprint);
    module->gone_h = heap_realloc(module->gone_h, module->capacity, sizeof gone_h);
  }
  module->footprints[module->count] = footprint;
  module->gone_h[module->count++] = gone_h;
}

struct failure module_life_add_fault(struct module_life *module, uint64_t id, double now_h) {
  struct random random = {.key = id};
  struct fault fault = {.id = id};
  fit_table_draw(&module->settings->table, &random, &fault);
  struct footprint footprint = faulty_reader_place(&module->reader, fault, module->ranks, &random);
  double lasts_h = fault.permanent ? retire_pages(module, fault.kind)
                                   : hours_until_scrubbed(module->settings, &random);
  forget_gone_faults(module, now_h);
  append(module, footprint, now_h + lasts_h);

  struct fault_list faults = {module->footprints, module->count};
  struct failure failure = {.first = CLASS_NONE};
  if (module->can_fail_alone[fault.kind][fault.lanes])
    failure = faulty_reader_read_newest(&module->reader, faults, module->ranks, LINES_READ);
  if (failure.first == CLASS_NONE)
    failure = faulty_reader_read_overlaps(&module->reader, faults, module->ranks, LINES_READ);
  if (failure.first != CLASS_NONE)
    module_life_renew(module, module->ranks);
  return failure;
}
