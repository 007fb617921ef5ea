/* Each page's record of errors: which of its granules are lost, whether it is due for retirement,
 * and which frame of modelled DRAM it lies in. */
#pragma once

#include "memory/memory.h"

/* Whether the granule at `offset` is marked lost, and how much of a span is. */
bool region_is_lost(const struct region *region, uint64_t offset);
uint64_t region_lost_bytes(const struct region *region, uint64_t offset, uint64_t bytes);

/* Marks a span as lost, so that it is rebuilt. This is no error, and counts against no page. */
void region_mark_lost(struct region *region, uint64_t offset, uint64_t bytes);

/* The address in modelled DRAM. Retiring a page changes this address, but not the page's offset. */
uint64_t region_physical(const struct region *region, uint64_t offset);

/* Repeats a retirement that an earlier process made. `frame` is the page's original frame. */
void memory_restore_retired_page(struct memory *memory, uint64_t frame);

/* Clears every page's counts of errors. */
void memory_clear_error_counts(struct memory *memory);

/* The rest is for the code in memory/ that implements loads and stores. */

/* How many leading bytes of a span lie in pages that have nothing lost and are not due to be
 * retired. */
uint64_t pages_healthy_bytes(const struct region *region, uint64_t offset, uint64_t bytes);

/* Counts an error against its pages, marks what is lost, and tells the listener. */
void pages_record(struct region *region, const struct detected_error *detected);

/* Records the loss of whatever the SIGBUS handler has replaced since the last call. */
void pages_record_poisoned(struct memory *memory);

/* Adds the granule at `offset` to the memory's list of damage. */
void pages_list_damage(struct region *region, uint64_t offset);

/* Clears the lost marks of a span that has just been stored. */
void pages_clear_lost(struct region *region, uint64_t offset, uint64_t bytes);

/* Passes an access's physical addresses to the bus monitor, if the monitor is on. */
void pages_monitor(const struct region *region, uint64_t offset, uint64_t bytes, bool store);

/* Moves a page that is due to the next spare frame, or records that none is left. */
void pages_retire(struct region *region, struct span span);
