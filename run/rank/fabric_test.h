/* The test of the fabric: all-reduces between pairs of hosts, timed by the median of several. Each
 * rank of a host works with the matching rank of the other on a part of the array, so that every
 * port is used. Pairs that share no host run at the same time. */
#pragma once

#include "run/rank/rank.h"

/* Collective. Records the links in the history, unless an earlier launch has done so. */
bool fabric_test_run(struct rank *rank, struct error *error);

/* The host that `host` meets in a round of a round-robin tournament, or -1 if it sits that one out.
 * Every pair has met once after fabric_test_rounds(). */
int fabric_test_partner(int host, int hosts, int round);
int fabric_test_rounds(int hosts);
