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
  char type[24];  /* of a DIMM, such as "Registered-DDR5", or "" */
  uint64_t bytes; /* of a DIMM, or 0 if that is not known */
  struct edac_counts seen;
  uint64_t rose_ns; /* when a poll last found that its counts had risen */
};

struct edac {
  struct path root;
  struct edac_source *sources; /* each controller's DIMMs, and then the controller */
  size_t count;                /* 0 where the machine has no counters */
};

typedef void edac_listener(void *context, const struct edac_source *source,
                           struct edac_counts rise);

/* `root` holds the folders mc0, mc1 and so on. */
void edac_open(struct edac *edac, const char *root);

/* Reports each DIMM whose counts have risen. A controller is reported only for the part of its rise
 * that its DIMMs do not account for. */
void edac_poll(struct edac *edac, edac_listener *listener, void *context);

/* The label of the DIMM whose counts have risen since `since_ns`, or "" unless there is exactly
 * one. EDAC cannot say which DIMM holds an address, so this is the only way to match an error to
 * one. */
const char *edac_only_dimm_since(const struct edac *edac, uint64_t since_ns);

/* A source's counts at the last poll. For a controller, those that its DIMMs do not account for. */
struct edac_counts edac_own_counts(const struct edac *edac, size_t index);

/* A counter that went down was reset, and has counted from zero since. */
struct edac_counts edac_rise(struct edac_counts before, struct edac_counts now);

static inline void edac_add(struct edac_counts *sum, struct edac_counts term) {
  sum->corrected += term.corrected;
  sum->uncorrected += term.uncorrected;
}

static inline bool edac_any(struct edac_counts counts) {
  return counts.corrected > 0 || counts.uncorrected > 0;
}

void edac_close(struct edac *edac);
