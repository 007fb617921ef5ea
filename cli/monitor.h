/* Collects what a rank's decoders and ladder report, until it is sent to rank 0 at the end of the
 * step. It also asks the ledger whether each finding was injected; the answer goes only into the
 * record, and changes nothing that is done about it. */
#ifndef CLI_MONITOR_H
#define CLI_MONITOR_H

#include "fault/inject/ledger.h"
#include "report/records.h"

enum { MONITOR_MAX_EVENTS = 4096, MONITOR_MAX_RECENT = 256 };

struct monitor {
  struct ledger *ledger;
  const struct comm *comm;
  uint32_t word_bytes;
  uint64_t unexpected;
  struct rung_record corrections;
  struct span recent[MONITOR_MAX_RECENT]; /* uncorrectable words that await the ladder */
  size_t recent_count;
  struct event *events; /* past the limit, the last only counts the rest */
  size_t event_count;
};

/* For memory.on_finding. */
void monitor_finding(void *context, const struct finding *finding);

/* Stamps the event with the time and step. */
void monitor_add(struct monitor *monitor, struct event event);

/* After a climb, damage in the same word is news again. */
void monitor_forget(struct monitor *monitor);

void rung_record_add(struct rung_record *record, const uint64_t *phases_ns);

#endif
