/* Gathers what the ranks and the supervisor have seen into the hosts' records. */
#pragma once

#include "report/records/relaunch_info.h"
#include "report/records/run_history.h"

/* Sets aside what earlier launches measured, since the ranks' counters start again from zero. */
void hosts_begin_launch(struct run_record *run);

/* Brings the hosts' records up to date with the ranks'. */
void hosts_refresh(struct run_record *run);

/* Compares the digests that hosts with `has_digest` had after a step. Returns the first host that
 * has the commonest, among those that have not been wrong before. */
int hosts_compare(struct run_history *history, uint64_t step);

/* At the start of a launch: if the one before it died, charges that to a host, or under per-host
 * counts it as unattributed. `relaunch` is the supervisor's account, and is empty on a start by
 * hand. */
void hosts_record_loss(struct run_record *run, bool relaunched,
                       const struct relaunch_info *relaunch);

/* If fewer than `limits.count` hosts are known, adds those of `names` that are not, as missing. It
 * adds none unless every known host is among the names, since a name might then be an alias. */
void hosts_record_missing(struct run_record *run, const json_t *names);
