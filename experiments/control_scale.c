/* Prints what the exchange of status costs one rank in an ordinary step, as a line of JSON for each
 * of 4, 64 and 1,024 loopback ranks, or for each count that is given as an argument.
 *
 * The ranks run the product's exchange and the barrier before a step, with no training between and
 * no logs open. Bytes are those that a rank gives to collectives and gets back. Time is a thread's
 * CPU time outside the transport, because the loopback's own work says nothing about MPI's. It is
 * given for rank 0 as the median over steps, and for all ranks as the median of those medians.
 *
 * All ranks take turns on one core, so a thousand of them evict each other's data from its caches.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/heap.h"
#include "base/numbers.h"
#include "base/statistics.h"
#include "run/rank/status_exchange.h"
#include "run/rank/status_reduction.h"
#include "tests/support/loopback.h"
#include "tests/support/loopback_scheduler.h"

enum { STEPS = 101, RANKS_PER_HOST = 8, MAX_RANKS = 4096 };

/* One rank's figures. Calls and bytes are totals over the steps. */
struct figures {
  uint64_t calls, sent_bytes, received_bytes;
  double median_ns;
};

static const struct transport *loopback;
static _Thread_local uint64_t transport_ns;

/* The C library's clock_gettime() would give the loopback's simulated time. */
static uint64_t cpu_ns(void) {
  struct timespec now;
  syscall(SYS_clock_gettime, CLOCK_THREAD_CPUTIME_ID, &now);
  return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

/* Waiting here keeps the polling, and the switches between threads, out of the product's time. */
static bool wait_in_transport(struct channel *channel, struct request *request, uint64_t start_ns) {
  while (loopback->test(channel, request) && request->active)
    scheduler_sleep();
  transport_ns += cpu_ns() - start_ns;
  return !request->active;
}

static bool blocking_reduce(struct channel *channel, struct request *request, uint64_t *values,
                            size_t count, enum reduction reduction) {
  uint64_t start_ns = cpu_ns();
  return loopback->reduce(channel, request, values, count, reduction) &&
         wait_in_transport(channel, request, start_ns);
}

static bool blocking_gather(struct channel *channel, struct request *request, const void *mine,
                            void *all, size_t bytes, bool to_all) {
  uint64_t start_ns = cpu_ns();
  return loopback->gather(channel, request, mine, all, bytes, to_all) &&
         wait_in_transport(channel, request, start_ns);
}

static void count_collective(void *context, int process, uint64_t sent_bytes,
                             uint64_t received_bytes) {
  struct figures *figures = (struct figures *)context + process;
  figures->calls++;
  figures->sent_bytes += sent_bytes;
  figures->received_bytes += received_bytes;
}

/* Fills in what the exchange reads of a data-parallel worker. */
static void set_up(struct rank *rank) {
  static const struct compute_backend backend = {.has_loss = true};
  struct run_record *run = &rank->run;
  size_t ranks = (size_t)rank->world->ranks;
  rank->job.backend = &backend;
  rank->job.members = run->rank_count = rank->world->ranks;
  rank->job.partition.shards.mesh = (struct mesh){
      .stages = 1, .replicas = run->rank_count, .tensor = 1, .context = 1, .expert = 1};
  rank->engine.server.weights.ops = &weight_source_resident;
  rank->profiler.memory = &rank->engine.memory;
  rank->profiler.counters = &rank->ctx.counters;
  run_history_init(&run->history);
  run->history.host_count = divide_up(ranks, RANKS_PER_HOST);
  run->history.hosts = heap_calloc(run->history.host_count, sizeof *run->history.hosts);
  run->ranks = heap_calloc(ranks, sizeof *run->ranks);
  run->counters = heap_calloc(ranks, sizeof *run->counters);
  rank->exchange.sums = status_sums_create(&rank->job);
  rank->exchange.details = heap_calloc(ranks, sizeof *rank->exchange.details);
  stopwatch_start(&rank->engine.watch);
}

/* Returns the CPU time of one step's exchange. */
static uint64_t exchange_step(struct rank *rank, uint64_t step) {
  struct counters *counters = &rank->ctx.counters;
  struct rank_status status = {.flags = STATUS_FINISHED_STEP,
                               .step = {.wall_ns = step * NS_PER_MS, .loss_sum = 1.0 / 3},
                               .duration_ns = NS_PER_MS};
  counters->steps++;
  counters->useful_bytes += MIB;
  counters->time_ns[ACTIVITY_MEMORY] += NS_PER_MS;
  transport_ns = 0;
  uint64_t start_ns = cpu_ns();
  status_exchange(rank, status);
  status_wait_for_output(rank);
  return cpu_ns() - start_ns - transport_ns;
}

/* Nothing is freed, since the job's process ends with its last rank. */
static int run_rank(void *context, const struct transport *transport) {
  struct rank *rank = heap_calloc(1, sizeof *rank);
  struct transport blocking = *transport;
  struct error error;
  double times_ns[STEPS];
  loopback = transport;
  blocking.reduce = blocking_reduce;
  blocking.gather = blocking_gather;
  rank->world = rank->ctx.comm = &rank->process.world;
  if (!comm_open(rank->world, &blocking, 3600 * NS_PER_S, &error))
    return CODE_SYSTEM;
  set_up(rank);
  for (int step = 0; step < STEPS; step++)
    times_ns[step] = (double)exchange_step(rank, (uint64_t)step + 1);
  struct figures *figures = (struct figures *)context + rank->world->rank;
  figures->median_ns = median_sort(times_ns, STEPS);
  uint64_t useful_bytes = (uint64_t)rank->run.history.stats.kept.useful_bytes;
  return useful_bytes == STEPS * MIB * (uint64_t)rank->world->ranks ? CODE_OK : CODE_SYSTEM;
}

static void print_figures(const struct figures *figures, int ranks) {
  double medians_ns[MAX_RANKS];
  for (int rank = 0; rank < ranks; rank++)
    medians_ns[rank] = figures[rank].median_ns;
  printf("{\"ranks\": %d, \"calls\": %" PRIu64 ", \"sent_bytes\": %" PRIu64
         ", \"received_bytes\": %" PRIu64 ", \"cpu_us\": %.2f, \"rank_0_cpu_us\": %.2f}\n",
         ranks, figures->calls / STEPS, figures->sent_bytes / STEPS,
         figures->received_bytes / STEPS, median_sort(medians_ns, (size_t)ranks) / 1e3,
         figures->median_ns / 1e3);
}

static bool measure(long ranks) {
  if (ranks < 2 || ranks > MAX_RANKS) {
    fprintf(stderr, "control_scale: give counts of ranks from 2 to %d\n", MAX_RANKS);
    return false;
  }
  size_t bytes = (size_t)ranks * sizeof(struct figures);
  struct figures *figures = loopback_shared_memory(bytes);
  struct loopback_outcome outcome =
      loopback_run(&(struct loopback_job){.processes = (int)ranks,
                                          .seed = 1,
                                          .main = run_rank,
                                          .on_collective = count_collective,
                                          .context = figures});
  bool ok = outcome.ending == LOOPBACK_EXITED && outcome.code == CODE_OK;
  if (ok) {
    print_figures(figures, (int)ranks);
    unlink(LOOPBACK_LOG);
  } else {
    fprintf(stderr, "control_scale: %ld ranks %s with code %d; see " LOOPBACK_LOG "\n", ranks,
            loopback_ending_names[outcome.ending], outcome.code);
  }
  munmap(figures, bytes);
  return ok;
}

int main(int count, char **words) {
  static const long usual[] = {4, 64, 1024};
  bool ok = true;
  for (int i = 1; ok && i < count; i++)
    ok = measure(strtol(words[i], NULL, 10));
  for (size_t i = 0; ok && count == 1 && i < COUNT_OF(usual); i++)
    ok = measure(usual[i]);
  return ok ? CODE_OK : CODE_SYSTEM;
}
