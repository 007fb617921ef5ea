/* A failure mix: how often a cluster failed, by cause, and what each cause harms. */
#ifndef TOOLS_FORECAST_FAILURE_MIX_H
#define TOOLS_FORECAST_FAILURE_MIX_H

#include "tools/forecast/simulation.h"

enum { FAILURE_MIX_MAX_GPUS = 1 << 20 };

struct failure_mix {
  bool builtin;
  char source[256];         /* where its figures were published */
  uint64_t gpus, period_ns; /* both 0 if it gives only proportions */
  double total;             /* failures of all causes */
  bool counted;             /* the counts are whole numbers, so the total has a Poisson interval */
  double shares[HARM_COUNT];
};

/* `name` is a built-in mix or a YAML file. */
bool failure_mix_load(struct failure_mix *mix, const char *name, struct error *error);

#endif
