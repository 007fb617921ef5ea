/* `trainmem probe`, for any kind of probe: chooses the sizes, binds the ranks, and measures. Under
 * a launcher the process is one rank. Otherwise it measures by itself, or starts the ranks. */
#pragma once

#include "tools/probe/probe.h"

extern const struct probe_kind *const probe_kinds[PROBE_COUNT];

/* Given the settings, the hosts and `cache_bytes`, chooses the sizes, or refuses the settings. */
bool probe_plan(struct probe *probe, struct error *error);

void probe_free(struct probe *probe);
