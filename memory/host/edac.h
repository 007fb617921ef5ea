/* The machine's own error counters, as Linux's EDAC drivers publish them. Hardware corrects errors
 * before any load of ours sees them, so this is the only sign of a DIMM that is going bad. */
#pragma once

#include "base/files.h"

struct edac_counts {
  uint64_t corrected, uncorrected;
};

/* A memory controller, or one of its DIMMs. */
struct edac_source {
  char folder[64]; /* under the root */
  char label[80];
  bool is_controller;
  struct edac_counts seen;
};

struct edac {
  struct path root;
  struct edac_source *sources; /* each controller's DIMMs, and then the controller */
  size_t count;                /* 0 where the machine has no counters */
};

typedef void edac_listener(void *context, const char *label, struct edac_counts rise);

/* `root` holds the folders mc0, mc1 and so on. */
void edac_open(struct edac *edac, const char *root);

/* Reports each DIMM whose counts have risen. A controller is reported only for the part of its rise
 * that its DIMMs do not account for. */
void edac_poll(struct edac *edac, edac_listener *listener, void *context);
void edac_close(struct edac *edac);
