#include "report/records/host_verdicts.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/heap.h"
#include "base/text.h"

void hosts_begin_launch(struct run_record *run) {
  run->earlier_steps = run->per_host ? run->history.state.steps : 0;
  for (size_t i = 0; i < run->history.host_count; i++)
    run->history.hosts[i].earlier_gbps = run->history.hosts[i].gbps;
}

/* Every step moves the same bytes, so this is all the bytes over all the time. A host that was slow
 * before a stop must not be cleared by what it does after it. */
static double gbps_over_launches(const struct run_record *run, const struct host_record *host,
                                 double gbps, uint64_t steps) {
  if (run->earlier_steps == 0 || !(host->earlier_gbps > 0))
    return gbps;
  double time = (double)run->earlier_steps / host->earlier_gbps + (double)steps / gbps;
  return (double)(run->earlier_steps + steps) / time;
}

struct host_totals {
  int ranks;
  double gbps;
  uint64_t state_bytes, steps;
};

void hosts_refresh(struct run_record *run) {
  struct host_totals *totals = heap_calloc(run->history.host_count, sizeof *totals);
  for (int rank = 0; rank < run->rank_count; rank++) {
    const struct rank_record *record = &run->ranks[rank];
    struct host_record *host = &run->history.hosts[record->host_index];
    struct host_totals *total = &totals[record->host_index];
    host->total_bytes = record->host.total_bytes;
    host->edac_read |= record->edac_read;
    if (record->edac_label[0])
      text_format(host->edac_label, sizeof host->edac_label, "%s", record->edac_label);
    total->ranks++;
    total->state_bytes += record->state_bytes;
    total->steps = run->counters[rank].steps;
    total->gbps += counters_gbps(&run->counters[rank]);
  }
  for (size_t index = 0; index < run->history.host_count; index++) {
    struct host_record *host = &run->history.hosts[index];
    const struct host_totals *total = &totals[index];
    host->ranks = total->ranks;
    if (total->ranks)
      host->state_bytes = total->state_bytes;
    if (total->gbps > 0)
      host->gbps = gbps_over_launches(run, host, total->gbps, total->steps);
  }
  free(totals);
}

/* A hostfile and mpirun may give a host's name with its domain or without. Returns -1 for none. */
static int find_host(const struct run_history *history, const char *name) {
  size_t length = strcspn(name, ".");
  int found = -1;
  for (size_t i = 0; i < history->host_count; i++) {
    const char *known = history->hosts[i].name;
    if (strcasecmp(known, name) == 0)
      return (int)i;
    if (strcspn(known, ".") == length && strncasecmp(known, name, length) == 0)
      found = (int)i;
  }
  return found;
}

/* Returns whether any was not known to be dead. One that the ranks know by another name, such as
 * an address, is listed under both. */
static bool mark_dead_hosts(struct run_history *history, const struct relaunch_info *relaunch) {
  bool any_new = false;
  for (size_t i = 0; i < relaunch->dead_host_count; i++) {
    const char *name = relaunch->dead_hosts[i].name;
    int index = find_host(history, name);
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
  int culprit = find_host(history, relaunch->host);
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

static bool edac_rose(const struct host_record *host) {
  return host->edac.corrected || host->edac.uncorrected;
}

static int descending(const void *left, const void *right) {
  double a = *(const double *)left;
  double b = *(const double *)right;
  return (a < b) - (a > b);
}

/* For an even count this is the faster of the middle two, so that of two hosts the slower stands
 * out.
 */
static double median_gbps(const struct run_history *history) {
  double *all = heap_calloc(history->host_count, sizeof *all);
  size_t count = 0;
  for (size_t i = 0; i < history->host_count; i++)
    if (history->hosts[i].gbps > 0)
      all[count++] = history->hosts[i].gbps;
  qsort(all, count, sizeof *all, descending);
  double median = count ? all[(count - 1) / 2] : NAN;
  free(all);
  return median;
}

struct verdict {
  const char *word;
  char reason[640];
};

/* The first finding names the verdict. */
PRINTF_LIKE(3)
static void add_finding(struct verdict *verdict, const char *word, const char *format, ...) {
  char text[256];
  TEXT_FORMAT_VARARGS(text, format);
  verdict->word = verdict->reason[0] ? verdict->word : word;
  text_append(verdict->reason, sizeof verdict->reason, "%s%s", verdict->reason[0] ? "; " : "",
              text);
}

static struct verdict judge(const struct run_record *run, const struct host_record *host,
                            double median) {
  struct verdict verdict = {"ok", ""};
  if (host->dead)
    add_finding(&verdict, "dead",
                "it stopped answering or was not given on resuming, and was left out");
  if (host->lost_step)
    add_finding(&verdict, "failed", "it lost its state beyond repair in step %" PRIu64,
                host->lost_step);
  if (host->diverged)
    add_finding(&verdict, "suspect", "by step %" PRIu64 " its digest differed from %s",
                host->diverged_step,
                host->outvoted ? "the majority's, so it computes wrongly"
                               : "another host's, and no majority says which is wrong");
  if (host->unexpected)
    add_finding(&verdict, "suspect", "errors that no injected fault explains: %" PRIu64,
                host->unexpected);
  if (edac_rose(host))
    add_finding(&verdict, "suspect",
                "EDAC counted %" PRIu64 " corrected and %" PRIu64 " uncorrected errors, last on %s",
                host->edac.corrected, host->edac.uncorrected, host->edac_label);
  if (run->per_host && host->lost_ranks && !host->dead)
    add_finding(&verdict, "unstable", "ranks that died or hung: %" PRIu64, host->lost_ranks);
  if (run->per_host && host->gbps < run->slow_below * median)
    add_finding(&verdict, "slow", "%.3g GB/s is %.0f%% of the median host's", host->gbps,
                100 * host->gbps / median);
  return verdict;
}

bool hosts_are_sound(const struct run_record *run) {
  const struct run_history *history = &run->history;
  double median = median_gbps(history);
  for (const struct host_record *host = history->hosts; host < history->hosts + history->host_count;
       host++) {
    bool suspect = host->unexpected || edac_rose(host) || host->diverged;
    if (run->per_host ? judge(run, host, median).reason[0] : suspect)
      return false;
  }
  return history->stats.unattributed_losses == 0;
}

json_t *hosts_describe(const struct run_record *run) {
  const struct run_history *history = &run->history;
  double median = median_gbps(history);
  json_t *list = json_array();
  for (const struct host_record *host = history->hosts; host < history->hosts + history->host_count;
       host++) {
    struct verdict verdict = judge(run, host, median);
    json_t *entry = json_object();
    json_put(entry, "name", json_text(host->name));
    json_put(entry, "ranks", json_integer(host->ranks));
    json_put(entry, "gbps", json_figure(host->gbps));
    json_put(entry, "ceiling_gbps", json_figure(host->ceiling_gbps));
    json_put(entry, "covered_fraction",
             json_figure(host->total_bytes ? (double)host->state_bytes / (double)host->total_bytes
                                           : NAN));
    json_put(entry, "edac_ce", host->edac_read ? json_count(host->edac.corrected) : json_null());
    json_put(entry, "edac_ue", host->edac_read ? json_count(host->edac.uncorrected) : json_null());
    json_put(entry, "unexpected", json_count(host->unexpected));
    json_put(entry, "lost_ranks", json_count(host->lost_ranks));
    json_put(entry, "digest",
             host->has_digest && run->per_host ? json_hex(host->digest) : json_null());
    json_put(entry, "verdict", json_text(verdict.word));
    json_put(entry, "reason", json_text(verdict.reason));
    json_array_append_new(list, entry);
  }
  return list;
}
