#include "report/records/link_verdicts.h"

#include <math.h>
#include <stdlib.h>

#include "base/heap.h"
#include "base/statistics.h"

/* One slow host of three spoils most of the links, so the median link would not do. */
static double median_of_best_links(const struct link_findings *hosts, size_t count) {
  double *best = heap_calloc(count, sizeof *best);
  for (size_t i = 0; i < count; i++)
    best[i] = hosts[i].best_gbps;
  double median = upper_median_of_positive(best, count);
  free(best);
  return median;
}

bool fabric_link_is_bad(const struct fabric_verdict *verdict, const struct link_record *link) {
  return link->corrupted || link_record_gbps(link) < verdict->least_gbps;
}

static void blame(struct link_findings *host, const struct link_record *link) {
  const struct link_record *worst = host->worst;
  if (!worst || link->corrupted > worst->corrupted ||
      (link->corrupted == worst->corrupted && link_record_gbps(link) < link_record_gbps(worst)))
    host->worst = link;
}

struct fabric_verdict fabric_judge(const struct run_history *history,
                                   const struct host_limits *limits) {
  struct link_findings *hosts = heap_calloc(history->host_count, sizeof *hosts);
  struct fabric_verdict verdict = {.hosts = hosts};
  for (size_t i = 0; i < history->link_count; i++) {
    for (int end = 0; end < 2; end++) {
      struct link_findings *host = &hosts[history->links[i].hosts[end]];
      host->links++;
      host->best_gbps = fmax(host->best_gbps, link_record_gbps(&history->links[i]));
    }
  }
  verdict.usual_gbps = median_of_best_links(hosts, history->host_count);
  verdict.least_gbps = fmax(limits->min_busbw_gbps, limits->link_slow_below * verdict.usual_gbps);

  for (size_t i = 0; i < history->link_count; i++)
    for (int end = 0; end < 2; end++)
      hosts[history->links[i].hosts[end]].bad_links +=
          fabric_link_is_bad(&verdict, &history->links[i]);
  for (size_t i = 0; i < history->host_count; i++)
    hosts[i].is_own_fault = hosts[i].links > 1 && hosts[i].bad_links == hosts[i].links;

  for (size_t i = 0; i < history->link_count; i++) {
    const struct link_record *link = &history->links[i];
    for (int end = 0; end < 2 && fabric_link_is_bad(&verdict, link); end++)
      if (hosts[link->hosts[end]].is_own_fault || !hosts[link->hosts[1 - end]].is_own_fault)
        blame(&hosts[link->hosts[end]], link);
  }
  return verdict;
}
