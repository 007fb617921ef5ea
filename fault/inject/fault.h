/* What a user asks for, and one fault that comes of it. */
#ifndef FAULT_INJECT_FAULT_H
#define FAULT_INJECT_FAULT_H

#include "base/units.h"
#include "memory/damage.h"

enum fault_kind { FAULT_BIT, FAULT_DOUBLE };
extern const char *const fault_kind_names[];

/* What is -1 or empty is left open, to be drawn from the seed. */
struct fault_spec {
  int kind;
  int region;
  int64_t rank;
  int64_t step; /* makes it aimed */
  struct rate rate;
  int64_t count;
  char tensor[128];
  int64_t index;
  int64_t bit;
  int line; /* in the scenario file, or 0 */
};

enum { FAULT_MAX_BITS = 2 };

struct fault {
  uint64_t id;
  enum fault_kind kind;
  bool aimed;
  uint64_t step;
  enum region_id region;
  int bit_count;            /* 0 until its place is known */
  int bits[FAULT_MAX_BITS]; /* within the codeword: its data bits from 0, then its check bits */
  uint64_t offset;          /* of the codeword's data, in the region */
  const char *tensor;       /* NULL outside tensors */
  int64_t index; /* of the value that holds the first bit; -1 in check bits and padding */
};

enum outcome {
  OUTCOME_CORRECTED,
  OUTCOME_RECOVERED,
  OUTCOME_FATAL,
  OUTCOME_SILENT,
  OUTCOME_OVERWRITTEN,
  OUTCOME_LATENT,
  OUTCOME_NOT_INJECTED,
  OUTCOME_COUNT,
};
extern const char *const outcome_names[OUTCOME_COUNT + 1];

struct fault_counts {
  uint64_t planned;
  uint64_t outcomes[OUTCOME_COUNT];
};

#endif
