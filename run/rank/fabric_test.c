#include "run/rank/fabric_test.h"

#include <stdlib.h>

#include "base/heap.h"
#include "base/numbers.h"
#include "base/statistics.h"
#include "comm/exchange_benchmark.h"
#include "report/records/link_verdicts.h"

enum { WARM_UPS = 2, REPEATS = 7, RETESTS = 2 };

struct fabric_test {
  struct rank *rank;
  struct exchange exchange;
  int pair[2]; /* the world ranks of the exchange */
  uint64_t rank_bytes;
};

int fabric_test_rounds(int hosts) {
  return hosts % 2 ? hosts : hosts - 1;
}

/* In each round, the hosts whose numbers have a certain sum meet. The one that this would pair with
 * itself meets the last host if their number is even. */
int fabric_test_partner(int host, int hosts, int round) {
  int circle = fabric_test_rounds(hosts);
  if (host == circle)
    return round;
  int partner = (2 * round + circle - host) % circle;
  if (partner != host)
    return partner;
  return circle < hosts ? circle : -1;
}

/* Collective over this rank's host, with the same call on the other host. Returns the median time
 * of the host's slowest rank. */
static uint64_t time_all_reduce(struct fabric_test *test, int other_host, bool *corrupted) {
  struct rank *rank = test->rank;
  struct exchange *exchange = &test->exchange;
  int me = rank->world->rank;
  int other = other_host * rank->job.members + me % rank->job.members;
  double times_ns[WARM_UPS + REPEATS];
  struct error ignored;
  exchange->layout.rank = me > other;
  test->pair[me > other] = me;
  test->pair[me < other] = other;
  exchange_prepare(exchange, EXCHANGE_ALLREDUCE, test->rank_bytes);
  for (int repeat = 0; repeat < WARM_UPS + REPEATS; repeat++) {
    uint64_t start_ns = clock_now_ns();
    exchange_round(exchange);
    comm_barrier(rank->ctx.comm);
    times_ns[repeat] = (double)(clock_now_ns() - start_ns);
  }
  *corrupted = !exchange_verify(exchange, &ignored);
  return (uint64_t)median_sort(times_ns + WARM_UPS, REPEATS);
}

/* Collective: measures links that share no host, all at once. */
static bool measure(struct fabric_test *test, struct link_record *links, size_t count) {
  struct rank *rank = test->rank;
  int my_host = rank->cluster.host_of[rank->world->rank];
  struct outcome_words {
    uint64_t ns, corrupted;
  } *outcomes = heap_calloc(count, sizeof *outcomes);
  for (size_t i = 0; i < count; i++) {
    const int *hosts = links[i].hosts;
    bool corrupted = false;
    if (hosts[0] == my_host || hosts[1] == my_host)
      outcomes[i].ns = time_all_reduce(test, hosts[hosts[0] == my_host], &corrupted);
    outcomes[i].corrupted = corrupted;
  }
  bool ok = comm_allreduce(rank->world, (uint64_t *)outcomes, 2 * count, REDUCE_MAX);
  for (size_t i = 0; ok && i < count; i++) {
    links[i].ns = links[i].ns ? min_u64(links[i].ns, outcomes[i].ns) : outcomes[i].ns;
    links[i].corrupted |= outcomes[i].corrupted != 0;
  }
  free(outcomes);
  return ok;
}

/* The rounds are spread over the tournament, so that a host meets both near and far ones. */
static bool measure_rounds(struct fabric_test *test, struct run_history *found) {
  const struct scenario *scenario = &test->rank->scenario;
  int hosts = (int)found->host_count;
  uint64_t all_rounds = (uint64_t)fabric_test_rounds(hosts);
  uint64_t rounds =
      scenario->fabric.peers + 1 >= (uint64_t)hosts ? all_rounds : scenario->fabric.peers;
  for (uint64_t i = 0; i < rounds; i++) {
    size_t first = found->link_count;
    for (int host = 0; host < hosts; host++) {
      int partner = fabric_test_partner(host, hosts, (int)(i * all_rounds / rounds));
      struct link_record link = {.hosts = {host, partner}, .bytes = scenario->fabric.bytes};
      if (partner > host)
        ARRAY_APPEND(found->links, found->link_count, link);
    }
    if (!measure(test, found->links + first, found->link_count - first))
      return false;
  }
  return true;
}

/* A link may have been slow only because other pairs loaded the same switches, so each slow one is
 * measured again by itself, and keeps its best time. */
static bool retest_slow_links(struct fabric_test *test, struct run_history *found) {
  struct rank *rank = test->rank;
  struct host_limits limits = rank->run.limits;
  bool ok = comm_broadcast(rank->world, &limits, sizeof limits, 0);
  for (int retest = 0; ok && retest < RETESTS; retest++) {
    struct fabric_verdict verdict = fabric_judge(found, &limits);
    for (size_t i = 0; ok && i < found->link_count; i++)
      if (fabric_link_is_bad(&verdict, &found->links[i]))
        ok = measure(test, &found->links[i], 1);
    free(verdict.hosts);
  }
  return ok;
}

/* The cluster's numbers for hosts are not the history's, once a host has died. */
static void record_links(struct rank *rank, const struct run_history *found) {
  struct run_history *history = &rank->run.history;
  int *indices = heap_calloc(found->host_count, sizeof *indices);
  for (size_t host = 0; host < found->host_count; host++)
    indices[host] = run_history_host(history, rank->cluster.hosts[host].facts.name);
  for (size_t i = 0; i < found->link_count; i++) {
    struct link_record link = found->links[i];
    link.hosts[0] = indices[link.hosts[0]];
    link.hosts[1] = indices[link.hosts[1]];
    ARRAY_APPEND(history->links, history->link_count, link);
  }
  free(indices);
}

bool fabric_test_run(struct rank *rank, struct error *error) {
  const struct scenario *scenario = &rank->scenario;
  if (!scenario->fabric.test || rank->run.history.link_count > 0 || rank->cluster.host_count < 2)
    return true;
  /* Both ends then own as many floats, so the buffers suit either. */
  uint64_t rank_bytes =
      round_up(scenario->fabric.bytes / (uint64_t)rank->job.members, 2 * sizeof(float));
  struct fabric_test test = {.rank = rank, .rank_bytes = rank_bytes};
  test.exchange = (struct exchange){.comm = rank->world,
                                    .members = test.pair,
                                    .add = kernels_for(scenario->isa)->add,
                                    .spins = !rank->cluster.oversubscribed};
  const struct exchange_layout layout = {.ranks = 2};
  struct run_history found = {.host_count = (size_t)rank->cluster.host_count};
  struct arena arena = {0};
  exchange_allocate(&test.exchange, layout, rank_bytes, &arena);
  bool ok = comm_agree(rank->world, arena_map(&arena, scenario->huge_pages, error), error);
  if (ok) {
    exchange_allocate(&test.exchange, layout, rank_bytes, &arena);
    ok = measure_rounds(&test, &found) && retest_slow_links(&test, &found);
  }
  if (ok)
    record_links(rank, &found);
  free(found.links);
  arena_unmap(&arena);
  return comm_agree(rank->world, ok, error);
}
