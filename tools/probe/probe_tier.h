/* Puts a probe's buffers on the real tier that was asked for. */
#ifndef TOOLS_PROBE_PROBE_TIER_H
#define TOOLS_PROBE_PROBE_TIER_H

#include "tools/probe/probe.h"

/* All ranks together, in place of arena_map(). Any earlier arena must have been unmapped. */
bool probe_tier_map(struct probe *probe, struct arena *arena, bool huge_pages, struct error *error);

#endif
