/* Maps a probe's buffers, on the memory tier that memory.place asks for. */
#ifndef TOOLS_PROBE_PROBE_BUFFER_H
#define TOOLS_PROBE_PROBE_BUFFER_H

#include "tools/probe/probe.h"

/* Collective: every rank must call it. Maps the probe's arena, which has been measured and may be
 * empty, and touches every page. With `huge_pages`, the result records the least share of its arena
 * that any rank got in huge pages. */
bool probe_buffer_map_arena(struct probe *probe, bool huge_pages, struct error *error);

/* Collective: every rank must call it. Replaces the arena by one buffer of `bytes`, at its base. */
bool probe_buffer_map(struct probe *probe, uint64_t bytes, bool huge_pages, struct error *error);

/* Whether every rank got nearly all of its arena in huge pages. */
bool probe_buffer_has_huge_pages(const struct probe *probe);

#endif
