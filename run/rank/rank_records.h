/* Moves what grows with the number of ranks, or is too large to send after every step. Every
 * function here is collective over all ranks. */
#pragma once

#include "run/rank/rank.h"

/* Gives every rank the records of all. Call it when a process has taken a rank, or a record has
 * changed in a way that must outlive that process and rank 0. */
void rank_records_share(struct rank *rank);

/* Brings the history's journal marks up to the last new step. Every rank gets them, since any may
 * be the one that hands the history to a spare. */
void rank_records_share_marks(struct rank *rank);

/* Makes ready for saving the history or building a result. Every rank gets the marks and the
 * histograms, and rank 0 alone gets each rank's counters and latest record. */
void rank_records_collect(struct rank *rank);
