/* Puts the verdicts on a run's hosts (dead, failed, suspect, unstable, slow) into words for the
 * summary and the HTML report. report/records/host_verdicts.h decides the verdicts. */
#ifndef REPORT_TEXT_VERDICT_TEXT_H
#define REPORT_TEXT_VERDICT_TEXT_H

#include "base/json.h"

/* The text is "" if there is nothing to say. */
struct complaint {
  char text[400];
};

/* Every bad verdict, such as "1 host is unstable, 2 hosts are slow". It does not depend on the exit
 * code, which earlier versions left at 0 for some verdicts. */
struct complaint verdict_on_hosts(const json_t *result);

/* Only the losses that no host's verdict accounts for. While there are any, no host is cleared. */
struct complaint verdict_on_unattributed(const json_t *result);

/* The hosts that have this verdict. */
size_t verdict_count_hosts(const json_t *result, const char *verdict);

/* Whether the run ended in a loss, or a host or one of its ranks was lost on the way. */
bool verdict_shows_loss(const json_t *result);

/* Whether the run had layout=per-host, as a burn-in does. */
bool verdict_is_per_host(const json_t *result);

#endif
