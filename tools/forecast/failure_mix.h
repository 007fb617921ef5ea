/* A failure mix: how often a cluster failed, by cause, and what each cause harms. */
#ifndef TOOLS_FORECAST_FAILURE_MIX_H
#define TOOLS_FORECAST_FAILURE_MIX_H

#include "tools/forecast/simulation.h"

enum { MIX_MOST_GPUS = 1 << 20 };

struct mix {
  bool shipped;
  char source[256];
  uint64_t gpus, period_ns; /* both 0 if it gives only proportions */
  double total;
  bool counted; /* in whole failures, so that the total has a Poisson interval */
  double shares[HARM_COUNT];
};

/* `name` is a preset's or a file's. */
bool mix_load(struct mix *mix, const char *name, struct error *error);

#endif
