/* A rank's part in the memory test of memory/memtest/memtest.h and in the test of the cores. If
 * memtest.rounds is off, the first two functions do nothing. */
#pragma once

#include "run/rank/rank.h"

/* Maps and fills this rank's share of what the job leaves of its host's `fit`. Without that, the
 * host with the least memory would decide how much of every host's is tested. */
bool rank_memtest_map_filler(struct rank *rank, struct error *error);

/* Collective: goes on testing memory until every rank has called this. So a rank that waits for a
 * slow host keeps its own memory under load. */
void rank_memtest_until_all_arrive(struct rank *rank);

/* Collective: one round, and then an exchange of status. */
void rank_memtest_round(struct rank *rank);
