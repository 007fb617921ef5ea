/* Gives every fault exactly one outcome, by watching what becomes of the words that it struck.
 *
 * It alone keeps a struck word's original bits, and it never acts on them: it writes to no region,
 * and nothing that detects or recovers can reach it. */
#ifndef FAULT_INJECT_LEDGER_H
#define FAULT_INJECT_LEDGER_H

#include <sys/queue.h>

#include "base/histogram.h"
#include "fault/inject/journal.h"
#include "fault/inject/shared_ledger.h"
#include "memory/region.h"

/* What the ledger holds for each page that has a wrong word. */
enum { LEDGER_PAGE_BYTES = PAGE_BYTES + 512 };

struct ledger {
  uint64_t origin_ns; /* when the run's clock reads 0 */
  struct json_log journal, lasting;
  uint64_t epoch;
  bool restoring, closing;
  uint64_t used_step; /* the first kept step that was given wrong bits, or 0 */
  uint64_t step;      /* of the run, in hand or last finished */
  struct fault_counts counts;
  uint64_t struck;
  struct histogram latency_ns; /* from strike to first detection */
  struct fault_record last;    /* to have been closed */
  struct shadow **pages[REGION_COUNT];
  LIST_HEAD(, shadow) shadows;       /* all of them */
  LIST_HEAD(, ledger_entry) entries; /* open faults */
  bool doubts;                       /* wrong bits were read by work that may yet be thrown away */
  struct board *board;               /* NULL unless its weights are lent or borrowed */

  bool misled; /* as `doubts`, by a lender's faults */
};

/* A zeroed ledger works too, and keeps no journal. */
bool ledger_open(struct ledger *ledger, const char *folder, uint64_t launch, int rank,
                 struct error *error);

/* Counts a fault. One that is planned ahead of its strike is journalled too. */
void ledger_plan(struct ledger *ledger, const struct fault *fault, bool ahead);

/* Unless `for_good`, a resumed run may yet strike it. */
void ledger_miss(struct ledger *ledger, const struct fault *fault, bool for_good);

/* A strike is ledger_strike(), then ledger_taint() just before each word is changed, then
 * ledger_release() once no more will be. If one returns NULL or false, the word must be left alone.
 */
struct ledger_entry *ledger_strike(struct ledger *ledger, const struct fault *fault);
bool ledger_taint(struct ledger *ledger, struct ledger_entry *entry, const struct region *region,
                  uint64_t offset);
void ledger_release(struct ledger *ledger, struct ledger_entry *entry);

/* Takes up a permanent fault that an earlier process struck. It is then as after ledger_strike().
 */
struct ledger_entry *ledger_revive(struct ledger *ledger, const struct fault_record *record);

/* The bits of a data byte that open faults have left wrong, so that another does not put them
 * right. */
uint8_t ledger_wrong_bits(const struct ledger *ledger, const struct region *region,
                          uint64_t offset);

void ledger_observe(struct ledger *ledger, const struct region *region, enum moment moment,
                    uint64_t offset, uint64_t bytes, const uint8_t *delivered);

/* Returns whether an open fault explains the finding. */
bool ledger_notice(struct ledger *ledger, const struct finding *finding);

/* What was detected in a span has cost data that only a restore can bring back, so overwriting its
 * words is no recovery. */
void ledger_doom(struct ledger *ledger, struct span span);

/* Says whether the work since the last call was kept. Wrong bits that it read are silent if so. */
void ledger_settle(struct ledger *ledger, bool kept);

/* A restore overwrites wrong words, but has recovered from them only if it succeeds. Either way,
 * its end says that the steps after `step` are undone. */
void ledger_begin_restore(struct ledger *ledger);
void ledger_end_restore(struct ledger *ledger, uint64_t step, bool succeeded);

/* Both give the faults that are still open their outcomes: for good, or until the run is resumed. A
 * failure to write is in journal.error. */
void ledger_conclude(struct ledger *ledger);
void ledger_close(struct ledger *ledger);

#endif
