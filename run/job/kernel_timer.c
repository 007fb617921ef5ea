#include "run/job/kernel_timer.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/heap.h"
#include "base/numbers.h"

void kernel_timer_open(struct kernel_timer *timer, const struct cluster *cluster,
                       struct comm *comm) {
  size_t ranks = (size_t)cluster->ranks, hosts = (size_t)cluster->host_count;
  *timer = (struct kernel_timer){.cluster = cluster,
                                 .comm = comm,
                                 .ranks = heap_calloc(ranks, sizeof *timer->ranks),
                                 .hosts = heap_calloc(hosts, sizeof *timer->hosts),
                                 .totals = heap_calloc(hosts, sizeof *timer->totals)};
}

void kernel_timer_close(struct kernel_timer *timer) {
  free(timer->ranks);
  free(timer->hosts);
  free(timer->totals);
  *timer = (struct kernel_timer){0};
}

struct kernel_sample kernel_timer_gather(struct kernel_timer *timer, struct kernel_sample mine) {
  comm_allgather(timer->comm, &mine, timer->ranks, sizeof mine);
  for (int host = 0; host < timer->cluster->host_count; host++)
    timer->hosts[host] = (struct kernel_sample){0};
  for (int rank = 0; rank < timer->cluster->ranks; rank++) {
    const struct kernel_sample *sample = &timer->ranks[rank];
    struct kernel_sample *host = &timer->hosts[timer->cluster->host_of[rank]];
    if (sample->bytes == 0)
      continue;
    if (host->bytes == 0 || sample->start_ns < host->start_ns)
      host->start_ns = sample->start_ns;
    host->end_ns = max_u64(host->end_ns, sample->end_ns);
    host->bytes += sample->bytes;
  }
  for (int host = 0; host < timer->cluster->host_count; host++)
    kernel_sample_append(&timer->totals[host], timer->hosts[host]);
  return timer->hosts[timer->cluster->host_of[timer->comm->rank]];
}

struct kernel_sample kernel_timer_run(struct kernel_timer *timer, struct bandwidth_loop *flow,
                                      uint64_t least_ns) {
  comm_barrier(timer->comm);
  struct kernel_sample mine = {.start_ns = clock_now_ns()};
  while (flow && comm_ok(timer->comm) &&
         (mine.bytes < bandwidth_pass_bytes(flow) || mine.end_ns - mine.start_ns < least_ns)) {
    mine.bytes += bandwidth_advance(flow, KERNEL_TIMER_SLICE_BYTES);
    mine.end_ns = clock_now_ns();
    comm_poll(timer->comm);
  }
  return kernel_timer_gather(timer, mine);
}

double kernel_sample_gbps(struct kernel_sample sample) {
  return sample.bytes ? (double)sample.bytes / (double)(sample.end_ns - sample.start_ns) : NAN;
}

void kernel_sample_append(struct kernel_sample *total, struct kernel_sample next) {
  total->end_ns += next.end_ns - next.start_ns;
  total->bytes += next.bytes;
}
