/* Ranks on different hosts read different clocks. This measures the difference, so that all ranks'
 * times can be put on rank 0's axis. */
#pragma once

#include "comm/comm.h"

struct clock_offset {
  int64_t ahead_ns;  /* how far this rank's clock_now_ns() is ahead of rank 0's */
  uint64_t error_ns; /* the most that `ahead_ns` can be out by */
};

/* Collective: every rank must call it. The offset is 0 if communication fails. */
struct clock_offset clock_offset_measure(struct comm *comm);
