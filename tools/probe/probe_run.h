/* Runs a probe of any kind: chooses its sizes, binds the ranks, begins the result, and measures. */
#ifndef TOOLS_PROBE_PROBE_RUN_H
#define TOOLS_PROBE_PROBE_RUN_H

#include "tools/probe/probe.h"

extern const struct probe_kind *const probe_kinds[PROBE_COUNT];

/* Given the settings, the hosts and `cache_bytes`, chooses the sizes, or refuses the settings. */
bool probe_plan(struct probe *probe, struct error *error);

/* Collective: every rank must call it, with the settings and `comm` filled in. Free the probe
 * either way. */
bool probe_run(struct probe *probe, struct error *error);
void probe_free(struct probe *probe);

#endif
