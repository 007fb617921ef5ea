#include "run/rank/rank_memtest.h"

#include "base/numbers.h"
#include "memory/host/page_location.h"
#include "run/job/job_memory.h"
#include "run/rank/status_exchange.h"
#include "run/step/step_common.h"

/* The cores are tested for one part in CORE_TEST_SHARE of a round's time, a turn on each. */
enum { CORE_TEST_SHARE = 32 };
#define CORE_TURN_NS (2 * NS_PER_MS)

bool rank_memtest_map_filler(struct rank *rank, struct error *error) {
  struct arena *filler = &rank->mappings.filler;
  if (rank->scenario.memtest_rounds == 0 || !job_is_per_host(&rank->job))
    return true;
  uint64_t host_bytes = job_memory_left_over(&rank->job, rank->cluster.host_of[rank->world->rank]);
  uint64_t bytes = host_bytes / (uint64_t)rank->job.members / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
  if (bytes == 0)
    return true;
  filler->used_bytes = bytes;
  if (!arena_map(filler, rank->scenario.huge_pages, error))
    return false;
  memtest_fill((struct filler){filler->base, bytes}, rank->scenario.isa,
               comm_heartbeat_keepalive(rank->world));
  rank->record.filler_bytes = bytes;
  rank->record.planned_bytes += bytes;
  return true;
}

/* A new trial allocates the engine again, so the test is pointed at the rank's parts each time. Its
 * keepalive does no work for other ranks, which would touch the regions. */
static struct memtest *begin(struct rank *rank) {
  struct memtest *test = &rank->engine.memtest;
  test->filler = (struct filler){rank->mappings.filler.base, rank->record.filler_bytes};
  test->keepalive = comm_heartbeat_keepalive(rank->world);
  stopwatch_switch(&rank->engine.watch, ACTIVITY_MEMTEST);
  return test;
}

void rank_memtest_until_all_arrive(struct rank *rank) {
  struct request arrival = {0};
  uint64_t nothing = 0;
  if (rank->scenario.memtest_rounds == 0)
    return;
  struct memtest *test = begin(rank);
  comm_start_allreduce(rank->world, &arrival, &nothing, 1, REDUCE_MAX);
  bool has_memory = true;
  while (has_memory && !comm_test(rank->world, &arrival) && comm_ok(rank->world))
    has_memory = memtest_run_window(test);
  stopwatch_switch(&rank->engine.watch, ACTIVITY_IDLE);
  comm_wait(rank->world, &arrival);
  rank->ctx.counters.memtest = test->counts;
}

static void test_cores(struct rank *rank, uint64_t ns) {
  uint64_t end_ns = clock_now_ns() + ns;
  do {
    struct wrong_result wrong;
    if (!core_test_next_cpu(&rank->engine.core_test, min_u64(ns, CORE_TURN_NS), &wrong))
      monitor_add_wrong_result(&rank->monitor, wrong);
    comm_heartbeat(rank->world);
  } while (clock_now_ns() < end_ns);
}

static int numa_node_of_state(const struct memory *memory) {
  const struct region *largest = memory->regions;
  for (const struct region *region = largest; region < memory->regions + REGION_COUNT; region++)
    if (region->sharing != SHARING_READER &&
        (region->bytes > largest->bytes || largest->sharing == SHARING_READER))
      largest = region;
  return region_is_staged(largest) ? NO_NUMA_NODE : range_numa_node(largest->data, largest->bytes);
}

void rank_memtest_round(struct rank *rank) {
  struct counters *counters = &rank->ctx.counters;
  status_wait_for_output(rank);
  struct memtest *test = begin(rank);
  uint64_t start_ns = clock_now_ns();
  memtest_run_round(test);
  test_cores(rank, (clock_now_ns() - start_ns) / CORE_TEST_SHARE);
  rank->record.covered_bytes = test->covered_bytes;
  rank->record.tested_cpus = rank->engine.core_test.tested;
  rank->record.numa_node = numa_node_of_state(test->memory);
  rank_memtest_until_all_arrive(rank);

  struct rank_status status = {.step.wall_ns = step_timing(&rank->ctx).wall_ns};
  memcpy(counters->time_ns, rank->engine.watch.spent_ns, sizeof counters->time_ns);
  monitor_poll(&rank->monitor, false);
  status_exchange(rank, status);
}
