/* Injects the faults that strike a value on its way, where no memory code protects it: `compute`
 * faults in the results of operations, and `message` faults in payloads that have just arrived.
 *
 * Such a fault is armed as its step begins, with a position in the step's work at its site, or in
 * the bytes that its rank receives. It strikes when the step gets there, so timing plays no part.
 *
 * From then on, a permanent `compute` fault flips its bit in one value of every operation at its
 * site. Which value depends on the operation and on the buffer that it writes, as if one lane of
 * the core were bad. So a replay meets the same errors, and a detector's second copy meets others.
 */
#pragma once

#include "comm/comm.h"
#include "fault/inject/ledger.h"
#include "workload/parallel/partition.h"

struct armed_fault {
  struct fault fault;
  const struct tensor *tensor; /* only this tensor's operations count towards it, or NULL for all */
  uint64_t position;
  uint64_t passed; /* how far the step has got, in the same units */
};

/* A fault that has struck, and that the injector must come back to. */
struct struck_fault {
  struct fault fault;
  struct ledger_entry *entry;
  bool in_last_operation;
};

struct struck_faults {
  struct struck_fault *list;
  size_t count;
};

struct in_flight_faults {
  const struct partition *partition;
  struct comm *comm;
  struct arithmetic *arithmetic;
  struct ledger *ledger;
  uint64_t step;
  struct armed_fault *armed;
  size_t armed_count;
  uint64_t work[SITE_COUNT];    /* done so far */
  struct struck_faults results; /* the permanent `compute` faults, and any in the last operation */
  struct struck_faults weights; /* the `message` faults that are in the worker's copy of weights */
};

/* Arms a planned fault for the current step. Its bit must be set. */
void in_flight_arm(struct in_flight_faults *in_flight, const struct fault *fault,
                   const struct tensor *tensor, uint64_t position);

/* Takes up a permanent fault that an earlier process injected. */
void in_flight_reload(struct in_flight_faults *in_flight, const struct fault *fault,
                      struct ledger_entry *entry);

/* A step calls the first once its faults are armed, and the others whenever it pulls all weights
 * afresh or starts its passes. */
void in_flight_begin_step(struct in_flight_faults *in_flight, uint64_t step);
void in_flight_begin_pull(struct in_flight_faults *in_flight);
void in_flight_begin_passes(struct in_flight_faults *in_flight);

/* Records the faults that are still armed as not injected, and stops watching. */
void in_flight_end_step(struct in_flight_faults *in_flight);

/* Forgets the faults that have struck, once the ledger has given them their outcomes. */
void in_flight_forget(struct in_flight_faults *in_flight);

void in_flight_close(struct in_flight_faults *in_flight);
