/* Gives every fault exactly one outcome, by watching what becomes of the words that it struck.
 *
 * Only the ledger keeps a struck word's original bits, and it never acts on them: it writes to no
 * region, and the code that detects and recovers cannot reach it. */
#pragma once

#include <sys/queue.h>

#include "base/histogram.h"
#include "fault/inject/journal.h"
#include "fault/inject/shared_ledger.h"
#include "memory/region.h"

/* The memory that the ledger needs for each page that has a wrong word. */
enum { LEDGER_PAGE_BYTES = PAGE_BYTES + 512 };

struct ledger {
  /* Copies of the rank's values, used to label records. The ledger never advances them. */
  uint64_t origin_ns; /* the clock_now_ns() at which the run's clock reads 0 */
  uint64_t step;      /* the current step, or between steps the last one */
  uint64_t epoch;     /* see journal.h */

  struct json_log journal; /* its `error` holds any failure of the ledger or the injector */
  struct json_log permanent_journal; /* the journal of permanent faults */
  struct fault_counts counts;
  uint64_t struck;
  uint64_t used_step;          /* the first kept step that was given wrong bits, or 0 */
  struct histogram latency_ns; /* from strike to first detection */
  struct fault_record last;    /* the fault that was closed most recently */

  LIST_HEAD(, ledger_entry) entries; /* the open faults */
  LIST_HEAD(, shadow_page) shadows;
  struct shadow_page **pages[REGION_COUNT]; /* the same shadow pages, by region and page number */
  struct shared_ledger *shared_ledger;      /* NULL unless the weights are shared between ranks */
  bool restoring, closing;
  /* Whether the fault whose wrong bits were used last stays open, for a later alarm to find. */
  bool keeps_last_used;
  bool read_uncommitted;        /* work that may yet be discarded has read wrong bits */
  bool shared_read_uncommitted; /* likewise, from another rank's faults in shared weights */
};

/* Opens the rank's journals. A zeroed ledger also works without this, and keeps no journal. */
bool ledger_open(struct ledger *ledger, const char *folder, uint64_t launch, int rank,
                 struct error *error);

/* Counts a planned fault. If it is planned `ahead` of its strike, it is journalled too. */
void ledger_plan(struct ledger *ledger, const struct fault *fault, bool ahead);

/* Records a planned fault as not injected. Unless that is `final`, a resumed run may inject it. */
void ledger_not_injected(struct ledger *ledger, const struct fault *fault, bool final);

/* To inject a fault, call ledger_strike(), then ledger_taint() just before changing each word, and
 * ledger_release() after the last word. */
struct ledger_entry *ledger_strike(struct ledger *ledger, const struct fault *fault);
void ledger_taint(struct ledger *ledger, struct ledger_entry *entry, const struct region *region,
                  uint64_t offset);
void ledger_release(struct ledger *ledger, struct ledger_entry *entry);

/* Like ledger_strike(), with what is already known of the fault's history. */
struct ledger_entry *ledger_strike_with(struct ledger *ledger, const struct fault *fault,
                                        struct fault_history history);

/* Like ledger_strike(), for a permanent fault that an earlier process injected. */
struct ledger_entry *ledger_reopen(struct ledger *ledger, const struct fault_record *record);

/* Returns the bits of a data byte that open faults have left wrong, so that a new fault does not
 * flip them back. */
uint8_t ledger_wrong_bits(const struct ledger *ledger, const struct region *region,
                          uint64_t offset);

/* Returns how many leading bytes of a span lie in pages with no struck word. The ledger need not
 * see accesses to those. */
uint64_t ledger_unwatched_bytes(const struct ledger *ledger, const struct region *region,
                                uint64_t offset, uint64_t bytes);

/* Whether any open fault lies in memory, so that the ledger must see accesses. */
bool ledger_has_struck_words(const struct ledger *ledger);

/* Whether a transient fault is open, whose outcome depends on which access meets it first. */
bool ledger_has_open_transient(const struct ledger *ledger);

/* Call this after each load, store and check, with the arguments of an observer's on_access(). */
void ledger_observe(struct ledger *ledger, const struct region *region, enum access_event moment,
                    uint64_t offset, uint64_t bytes, const uint8_t *delivered);

/* Records an error that a decoder found. Returns whether an injected fault explains it. */
bool ledger_record_finding(struct ledger *ledger, const struct detected_error *finding);

/* For a fault in flight: records that work which may yet be discarded has taken a wrong value from
 * it, or with `rejected` that a detector threw the value out. */
void ledger_record_wrong_value(struct ledger *ledger, struct ledger_entry *entry, bool rejected);

/* Which faults can be the cause of an alarm. */
enum alarm_cause {
  CAUSE_ARITHMETIC, /* a `compute` fault in the work since the last vote */
  CAUSE_THIS_WORK,  /* any fault whose wrong data that work was given */
  CAUSE_ANY_USED,   /* those, and the last whose wrong data earlier work was given */
};

/* Records a detector's alarm against the faults that can be its cause. Returns whether there are
 * any. */
bool ledger_record_alarm(struct ledger *ledger, enum alarm_cause cause, const char *detector);

/* Records that no replay has cleared an alarm, so that only a restore can recover those faults. */
void ledger_record_failed_replay(struct ledger *ledger, enum alarm_cause cause);

/* Tells the ledger that a death has cut the passes short, so that nothing in flight was kept. */
void ledger_abandon_passes(struct ledger *ledger);

/* Records that the errors detected in a span have lost data that only a restore can bring back, so
 * that overwriting their words does not count as recovery. */
void ledger_require_restore(struct ledger *ledger, struct span span);

/* Tells the ledger whether the work since the last call was kept or discarded. A fault whose wrong
 * bits were read by kept work is silent. */
void ledger_end_work(struct ledger *ledger, bool kept);

/* Call these around a restore. It overwrites wrong words, but that counts as recovery only if it
 * succeeds. Either way, the steps after `step` are undone. */
void ledger_begin_restore(struct ledger *ledger);
void ledger_end_restore(struct ledger *ledger, uint64_t step, bool succeeded);

/* Gives every open fault its final outcome, as at the end of a trial. */
void ledger_conclude(struct ledger *ledger);

/* Gives every open fault an outcome that stands unless the run is resumed, and closes the
 * journals. */
void ledger_close(struct ledger *ledger);
