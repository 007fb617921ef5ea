/* For region.c and fused.c alone: what each page has been through, and what follows from that. */
#ifndef MEMORY_PAGE_STATE_H
#define MEMORY_PAGE_STATE_H

#include "memory/region.h"

/* Counts it against its pages, marks what is lost, and tells the listener. */
void pages_record(struct region *region, const struct finding *finding);

/* Lists a granule that is already lost as damage again. */
void pages_relist(struct region *region, uint64_t offset);

void pages_record_vanished(struct memory *memory);
bool pages_any_lost(const struct region *region, uint64_t offset, uint64_t bytes);
void pages_clear_lost(struct region *region, uint64_t offset, uint64_t bytes);
void pages_put_on_bus(const struct region *region, uint64_t offset, uint64_t bytes, bool store);
void pages_retire_due(struct region *region, uint64_t offset, uint64_t bytes);

#endif
