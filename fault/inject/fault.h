/* The types of fault injection: an entry of the scenario's fault list, one fault drawn from such an
 * entry, and that fault's outcome, with its JSON in faults.jsonl and in the journals. */
#pragma once

#include "base/json_util.h"
#include "base/units.h"
#include "memory/damage.h"
#include "workload/compute/arithmetic.h"

enum fault_kind {
  FAULT_BIT,
  FAULT_DOUBLE,
  FAULT_WORD,
  FAULT_COLUMN,
  FAULT_ROW,
  FAULT_BANK,
  FAULT_MULTI_BANK,
  FAULT_MULTI_RANK,
  FAULT_CHIP,
  FAULT_PIN,
  FAULT_INTERMITTENT,
  FAULT_POISON,
  FAULT_KILL,
  FAULT_HANG,
  FAULT_SLOW,
  FAULT_COMPUTE,
  FAULT_MESSAGE,
  FAULT_KINDS,
};
extern const char *const fault_kind_names[FAULT_KINDS + 1];

/* Whether the kind strikes stored bits, and so has a place in a region. */
bool fault_is_of_memory(int kind);
/* Whether it kills, stops or slows a process. */
bool fault_is_of_process(int kind);
/* Whether it strikes a value on its way: out of an operation, or in a message. */
bool fault_is_in_flight(int kind);
bool fault_can_be_permanent(int kind);

/* The interval over which faults with neither a step nor a rate are spread uniformly. It is in
 * steps, or if `by_clock` in seconds of the run's clock. */
struct spread {
  double first, last;
  bool by_clock;
};

/* One entry of the scenario's fault list. Exactly one of `kind`, `table`, `replay` and `log` is
 * set. A member that is unset is -1, 0 or empty. */
struct fault_spec {
  int kind;
  bool permanent;
  int region, site;
  double duty;
  int64_t rank;
  int64_t step; /* if set, the faults are aimed at loads in this step */
  struct rate rate;
  int64_t count;
  char tensor[128];
  int64_t index;
  int64_t bit;
  struct path table;
  double acceleration;
  int64_t devices;
  uint64_t step_ns;
  struct path replay, log;
  uint64_t delay_ns;
  int line; /* in the scenario file, or 0 */
  /* These two are fixed when the entry is first run, so that a resumed run repeats no fault. */
  uint64_t subject; /* selects the entry's random sequences */
  struct spread spread;
};

enum { FAULT_MAX_BITS = 2 };

/* One fault. A wide fault, such as a row, is described by one codeword that it strikes: the rest of
 * its cells follow from the DRAM geometry and its id.
 *
 * A fault in flight has one bit, which counts within its value. Its `offset` counts the step's work
 * at its site, or the bytes of its region's kind that the rank receives in the step. */
struct fault {
  uint64_t id;
  enum fault_kind kind;
  bool permanent, aimed;
  uint64_t step;
  double progress; /* the share of the step's planned bytes moved before it struck */
  int rank;
  enum region_id region;
  int bit_count;            /* 0 until its place is known */
  int bits[FAULT_MAX_BITS]; /* within the codeword: its data bits from 0, then its check bits */
  uint64_t offset;          /* of the codeword's data, in the region */
  uint64_t word_bytes;
  int chip;         /* that holds the first bit */
  int lanes;        /* of that chip, which a wide fault keeps to; 0 for all */
  char tensor[72];  /* "" outside tensors */
  int64_t index;    /* of the value that holds the first bit; -1 in check bits and padding */
  uint64_t address; /* of the codeword in modelled DRAM, once it has struck */
  bool wrong[FAULT_MAX_BITS]; /* the values that the named bits are given */
  uint64_t delay_ns;
  double duty; /* the share of steps in which an intermittent cell is stuck */
  enum site site;
};

/* For qsort(): orders faults by step, then progress, then id. */
int fault_compare_times(const void *left, const void *right);

/* What the ledger has seen happen to a fault's words. A time is NaN until its event happens. */
struct fault_history {
  double struck_s, detected_s;
  uint64_t corrected; /* words whose original bits the decoder restored */
  uint64_t detected;  /* words that the decoder found uncorrectable */
  uint64_t silent;    /* wrong words that the decoder passed, used or not */
  uint64_t readers;   /* other ranks that met the fault in shared weights */
  bool collided;      /* the fault struck a word that another had left wrong */
  char detector[16];  /* the first detector that raised an alarm on its wrong data, or "" */

  /* Of a fault in flight: its first value, and for a `compute` fault the pass that it was in. */
  float value_before, value_after;
  enum pass_kind pass;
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

/* The classes that reliability studies use: masked, corrected error, detected uncorrectable error
 * and silent data corruption. */
enum fault_class {
  CLASS_MASKED,
  CLASS_CE,
  CLASS_DUE,
  CLASS_SDC,
  CLASS_COUNT,
  CLASS_NONE = CLASS_COUNT, /* of a fault that was not injected; its name is NULL */
};
extern const char *const fault_class_names[CLASS_COUNT + 1];

/* `stopped` says that this fault, and not another, ended its run or trial. A silent fault that did
 * so was noticed after all, so its class is DUE and not SDC. */
enum fault_class fault_class_of(enum outcome outcome, bool stopped);

struct fault_record {
  struct fault fault;
  struct fault_history history;
  enum outcome outcome;
  /* The first step that was given wrong bits, or 0. The fault is silent if that step is kept. */
  uint64_t used_step;
};

struct fault_counts {
  uint64_t planned;
  uint64_t outcomes[OUTCOME_COUNT];
  uint64_t silent_due; /* silent faults whose class is DUE and not SDC */
  uint64_t collisions;
};

/* Returns a line of faults.jsonl without its `class`, which depends on how the run went on. */
json_t *fault_to_json(const struct fault_record *record);

/* Returns a line of a journal: the same, with a `journal` object for the merge and for restarts.
 * Its `outcome` is the one that holds if the fault turns out not to be silent. */
json_t *fault_to_journal_json(const struct fault_record *record, uint64_t epoch, bool open);

/* Reads a fault that struck. Returns the first key that is missing or invalid, or NULL. */
const char *fault_from_json(const json_t *line, struct fault *fault);
