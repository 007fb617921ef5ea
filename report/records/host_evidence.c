#include "report/records/host_evidence.h"

#include <math.h>
#include <stdlib.h>

#include "base/heap.h"
#include "base/numbers.h"
#include "base/text.h"

void hosts_begin_launch(struct run_record *run) {
  run->earlier_steps = run->per_host ? run->history.state.steps : 0;
  for (size_t i = 0; i < run->history.host_count; i++) {
    struct host_record *host = &run->history.hosts[i];
    host->earlier_gbps = host->gbps;
    host->earlier_memtest = host->memtest;
    memcpy(host->earlier_node_speeds, host->node_speeds, sizeof host->node_speeds);
  }
}

/* Each step or round moves the same bytes, so this is all the bytes over all the time. A host that
 * was slow before a stop must not be cleared by what it does after it. */
static double gbps_over_launches(double earlier_gbps, uint64_t earlier_count, double gbps,
                                 uint64_t count) {
  if (earlier_count == 0 || !(earlier_gbps > 0))
    return gbps;
  double time = (double)earlier_count / earlier_gbps + (double)count / gbps;
  return (double)(earlier_count + count) / time;
}

/* Sums over a host's ranks in this launch. */
struct host_totals {
  int ranks;
  double gbps, cpu_share;
  uint64_t steps, state_bytes, filler_bytes, covered_bytes;
  uint64_t useful_bytes;
  double busy_s, most_busy_s;
  int busiest_rank;
  cpu_set_t tested_cpus;
  struct memtest_record memtest;
  struct node_speed node_speeds[INVENTORY_NUMA_NODES];
};

/* Inversion reads and writes each byte that it checks. */
static void add_to_node(struct host_totals *total, const struct host_inventory *inventory, int node,
                        const struct memtest_counts *counts) {
  for (int i = 0; i < inventory->node_count && counts->inverted_bytes > 0; i++) {
    if (inventory->nodes[i].id != node)
      continue;
    total->node_speeds[i].ranks++;
    total->node_speeds[i].gbps += 2 * (double)counts->inverted_bytes / (double)counts->invert_ns;
  }
}

static void add_rank(struct host_totals *total, struct run_record *run, int rank) {
  const struct rank_record *record = &run->ranks[rank];
  const struct counters *counters = &run->counters[rank];
  struct host_record *host = &run->history.hosts[record->host_index];
  text_format(host->cpu, sizeof host->cpu, "%s", record->host.cpu);
  host->cores = record->host.cores;
  /* A DIMM that comes back after a reboot does not make its host sound. */
  host->total_bytes = host->total_bytes ? min_u64(host->total_bytes, record->host.total_bytes)
                                        : record->host.total_bytes;
  host->edac_read |= record->counts_edac;

  total->ranks++;
  total->steps = counters->steps;
  total->gbps += counters_gbps(counters);
  total->useful_bytes += counters->useful_bytes;
  total->busy_s += counters_busy_s(counters);
  if (counters_busy_s(counters) > total->most_busy_s) {
    total->most_busy_s = counters_busy_s(counters);
    total->busiest_rank = rank;
  }
  CPU_OR(&total->tested_cpus, &total->tested_cpus, &record->tested_cpus);
  total->cpu_share += record->cpu_share;
  total->state_bytes += record->state_bytes;
  total->filler_bytes += record->filler_bytes;
  total->covered_bytes += record->covered_bytes;
  total->memtest.rounds = counters->memtest.rounds;
  total->memtest.checked_bytes += counters->memtest.checked_bytes;
  total->memtest.seconds += clock_seconds(counters->time_ns[ACTIVITY_MEMTEST]);
  add_to_node(total, &host->inventory, record->numa_node, &counters->memtest);
}

/* Until this launch has finished a round, the figures of the earlier ones stand. Coverage is that
 * of the launch that had the least, since the rounds of all are counted. */
static void refresh_memtest(struct host_record *host, const struct host_totals *total) {
  const struct memtest_record *earlier = &host->earlier_memtest;
  if (total->memtest.rounds == 0 && earlier->rounds > 0)
    return;
  if (earlier->rounds == 0 ||
      total->state_bytes + total->filler_bytes <= host_record_tested_bytes(host)) {
    host->state_bytes = total->state_bytes;
    host->filler_bytes = total->filler_bytes;
    host->covered_bytes = total->covered_bytes;
  }
  host->memtest = (struct memtest_record){
      .rounds = earlier->rounds + total->memtest.rounds,
      .checked_bytes = earlier->checked_bytes + total->memtest.checked_bytes,
      .cpus = max_u64(earlier->cpus, (uint64_t)CPU_COUNT(&total->tested_cpus)),
      .seconds = earlier->seconds + total->memtest.seconds / total->ranks};
  for (int i = 0; i < INVENTORY_NUMA_NODES; i++) {
    struct node_speed before = host->earlier_node_speeds[i];
    struct node_speed now = total->node_speeds[i];
    if (now.ranks > 0 && now.ranks == before.ranks)
      now.gbps = gbps_over_launches(before.gbps, earlier->rounds, now.gbps, total->memtest.rounds);
    host->node_speeds[i] = now;
  }
}

/* Under per-host the ranks of a host wait for its slowest, so that one's time is the host's. A sum
 * of their rates would hide one slow rank among many. */
static void refresh_speed(const struct run_record *run, struct host_record *host,
                          const struct host_totals *total) {
  double gbps =
      run->per_host ? (double)total->useful_bytes / 1e9 / total->most_busy_s : total->gbps;
  if (!(gbps > 0))
    return;
  host->gbps = gbps_over_launches(host->earlier_gbps, run->earlier_steps, gbps, total->steps);
  host->cpu_share = total->cpu_share / total->ranks;
  host->busiest_rank = total->busiest_rank;
  host->busiest_over_mean = total->most_busy_s * total->ranks / total->busy_s;
}

void hosts_refresh(struct run_record *run) {
  struct host_totals *totals = heap_calloc(run->history.host_count, sizeof *totals);
  for (int rank = 0; rank < run->rank_count; rank++)
    add_rank(&totals[run->ranks[rank].host_index], run, rank);
  for (size_t index = 0; index < run->history.host_count; index++) {
    struct host_record *host = &run->history.hosts[index];
    const struct host_totals *total = &totals[index];
    host->ranks = total->ranks;
    if (total->ranks == 0)
      continue;
    refresh_memtest(host, total);
    refresh_speed(run, host, total);
  }
  free(totals);
}

/* Returns whether any was not known to be dead. One that the ranks know by another name, such as
 * an address, is listed under both. */
static bool mark_dead_hosts(struct run_history *history, const struct relaunch_info *relaunch) {
  bool any_new = false;
  for (size_t i = 0; i < relaunch->dead_host_count; i++) {
    const char *name = relaunch->dead_hosts[i].name;
    int index = run_history_find_host(history, name);
    if (index < 0)
      index = run_history_host(history, name);
    any_new |= !history->hosts[index].dead;
    history->hosts[index].dead = true;
  }
  return any_new;
}

void hosts_record_loss(struct run_record *run, bool relaunched,
                       const struct relaunch_info *relaunch) {
  struct run_history *history = &run->history;
  bool last_launch_died = relaunched || history->origin_unix_s != 0;
  if (!last_launch_died)
    return;
  bool host_died = mark_dead_hosts(history, relaunch);
  int culprit = run_history_find_host(history, relaunch->host);
  if (culprit < 0 && run->per_host && history->host_count == 1)
    culprit = 0;
  if (culprit >= 0)
    history->hosts[culprit].lost_ranks++;
  else if (run->per_host && !host_died)
    history->stats.unattributed_losses++;
}

static size_t count_voters(const struct run_history *history, bool all,
                           const struct host_record *like) {
  size_t count = 0;
  for (const struct host_record *host = history->hosts; host < history->hosts + history->host_count;
       host++)
    count +=
        host->has_digest && (all || !host->diverged) && (!like || host->digest == like->digest);
  return count;
}

int hosts_compare(struct run_history *history, uint64_t step) {
  bool all = count_voters(history, false, NULL) == 0;
  size_t voters = count_voters(history, all, NULL);
  size_t most = 0;
  const struct host_record *best = history->hosts;
  for (const struct host_record *host = history->hosts;
       host < history->hosts + history->host_count && 2 * most <= voters; host++) {
    size_t votes =
        host->has_digest && (all || !host->diverged) ? count_voters(history, all, host) : 0;
    if (votes > most) {
      best = host;
      most = votes;
    }
  }
  bool majority = 2 * most > voters;
  for (struct host_record *host = history->hosts; host < history->hosts + history->host_count;
       host++) {
    if (host->has_digest && !host->diverged && (!majority || host->digest != best->digest)) {
      host->diverged = true;
      host->outvoted = majority;
      host->diverged_step = step;
    }
  }
  return (int)(best - history->hosts);
}

void hosts_record_missing(struct run_record *run, const json_t *names) {
  struct run_history *history = &run->history;
  size_t known = history->host_count;
  size_t matched = 0;
  for (size_t i = 0; i < json_array_size(names); i++)
    matched += run_history_find_host(history, json_string_value(json_array_get(names, i))) >= 0;
  if (known >= run->limits.count || matched < known)
    return;
  for (size_t i = 0; i < json_array_size(names); i++) {
    const char *name = json_string_value(json_array_get(names, i));
    if (run_history_find_host(history, name) >= 0)
      continue;
    int index = run_history_host(history, name);
    history->hosts[index].missing = true;
  }
}
