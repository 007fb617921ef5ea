#include "run/job/kernel_timer.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/numbers.h"

bool kernel_timer_open(struct kernel_timer *laps, const struct site *site, struct comm *comm,
                       struct error *error) {
  *laps = (struct kernel_timer){site, comm, calloc((size_t)site->ranks, sizeof(struct lap)),
                                calloc((size_t)site->host_count, sizeof(struct lap))};
  bool ok = (laps->ranks && laps->hosts) || fail_memory(error);
  return comm_agree(comm, ok, error) && ok;
}

void kernel_timer_close(struct kernel_timer *laps) {
  free(laps->ranks);
  free(laps->hosts);
  *laps = (struct kernel_timer){0};
}

void kernel_timer_share(struct kernel_timer *laps, struct lap mine) {
  comm_allgather(laps->comm, &mine, laps->ranks, sizeof mine);
  for (int host = 0; host < laps->site->host_count; host++)
    laps->hosts[host] = (struct lap){0};
  for (int rank = 0; rank < laps->site->ranks; rank++) {
    const struct lap *lap = &laps->ranks[rank];
    struct lap *host = &laps->hosts[laps->site->host_of[rank]];
    if (lap->bytes > 0)
      *host = (struct lap){host->bytes ? min_u64(host->start_ns, lap->start_ns) : lap->start_ns,
                           max_u64(host->end_ns, lap->end_ns), host->bytes + lap->bytes};
  }
}

void kernel_timer_run(struct kernel_timer *laps, struct plain_flow *flow, uint64_t least_ns) {
  comm_barrier(laps->comm);
  struct lap mine = {.start_ns = clock_now_ns()};
  while (flow && comm_ok(laps->comm) &&
         (mine.bytes < plain_pass_bytes(flow) || mine.end_ns - mine.start_ns < least_ns)) {
    mine.bytes += plain_advance(flow, KERNEL_TIMER_SLICE_BYTES);
    mine.end_ns = clock_now_ns();
    comm_poll(laps->comm);
  }
  kernel_timer_share(laps, mine);
}

double lap_gbps(struct lap lap) {
  return lap.bytes ? (double)lap.bytes / (double)(lap.end_ns - lap.start_ns) : NAN;
}

void lap_append(struct lap *total, struct lap next) {
  total->end_ns += next.end_ns - next.start_ns;
  total->bytes += next.bytes;
}
