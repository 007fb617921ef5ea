#include "tools/probe/probe.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/random.h"
#include "base/text.h"
#include "report/export/result.h"
#include "tools/probe/probe_tier.h"

#define UNKNOWN_CACHE_BYTES (32 * MIB)
#define LEAST_HUGE_SHARE 0.9

const struct site_host *probe_host(const struct probe *probe) {
  return &probe->site.hosts[probe->site.host_of[probe->comm->rank]];
}

int probe_place_in_host(const struct probe *probe) {
  int place = 0;
  for (int rank = 0; rank < probe->comm->rank; rank++)
    place += probe->site.host_of[rank] == probe->site.host_of[probe->comm->rank];
  return place;
}

void probe_warn(struct probe *probe, const char *format, ...) {
  va_list args;
  va_start(args, format);
  json_array_append_new(json_at(probe->result, "warnings"), json_vsprintf(format, args));
  va_end(args);
}

void probe_warn_if_cached(struct probe *probe, bool alone) {
  for (int index = 0; index < probe->site.host_count; index++) {
    const struct site_host *host = &probe->site.hosts[index];
    uint64_t bytes = probe_largest_bytes(probe) * (uint64_t)(alone ? 1 : host->ranks);
    uint64_t cache_bytes =
        min_u64(host->facts.cache_bytes, probe->cache_bytes * (uint64_t)(alone ? 1 : host->ranks));
    if (bytes < 4 * cache_bytes) {
      probe_warn(probe,
                 "the largest working set (%s) is under 4 times the cache (%s), so its "
                 "figures are partly the cache's; for DRAM's, use a larger size",
                 show_size(bytes).text, show_size(cache_bytes).text);
      return;
    }
  }
}

bool probe_has_huge_pages(const struct probe *probe) {
  return json_figure_at(probe->result, "huge_page_share") >= LEAST_HUGE_SHARE;
}

static void record_huge_pages(struct probe *probe, uint64_t bytes, uint64_t huge_bytes) {
  enum { WHOLE = 1000 };
  uint64_t lacking = bytes ? WHOLE - WHOLE * min_u64(bytes, huge_bytes) / bytes : 0;
  comm_allreduce(probe->comm, &lacking, 1, REDUCE_MAX);
  json_put(probe->result, "huge_page_share", json_figure(1 - (double)lacking / WHOLE));
  if (!probe_has_huge_pages(probe))
    probe_warn(probe,
               "a rank got only %.0f%% of its buffer in huge pages; see "
               "/sys/kernel/mm/transparent_hugepage/enabled",
               100 * json_figure_at(probe->result, "huge_page_share"));
}

bool probe_map(struct probe *probe, struct arena *arena, bool huge_pages, struct error *error) {
  arena_align(arena, HUGE_PAGE_BYTES); /* all of which is touched and counted */
  uint64_t bytes = arena->used_bytes;
  uint64_t before = host_huge_page_bytes();
  bool ok = probe_tier_map(probe, arena, huge_pages, error);
  for (uint64_t at = 0; ok && at < bytes; at += HUGE_PAGE_BYTES) {
    memset(arena->base + at, 0, HUGE_PAGE_BYTES);
    comm_poll(probe->comm);
  }
  if (!comm_agree(probe->comm, ok, error))
    return false;
  if (huge_pages)
    record_huge_pages(probe, bytes, max_u64(before, host_huge_page_bytes()) - before);
  return true;
}

bool probe_vouch(struct probe *probe, bool ok, struct error *error) {
  if (!ok) {
    error_prefix(error, "verification failed for rank %d on %s: ", probe->comm->rank,
                 probe_host(probe)->facts.name);
    text_append(error->message, sizeof error->message, "; suspect the hardware");
  }
  return comm_agree(probe->comm, ok, error);
}

bool probe_compare_hosts(struct probe *probe, double slowness, json_t *summary, json_t *detail,
                         struct error *error) {
  struct comm *comm = probe->comm;
  json_t *hosts = json_array();
  double worst = -INFINITY;
  int slowest = 0;
  /* Hosts are numbered in the order of their first ranks. */
  for (int rank = 0, host = 0; rank < comm->ranks; rank++) {
    if (probe->site.host_of[rank] != host)
      continue;
    double theirs = slowness;
    json_t *shared = comm->rank == rank ? json_incref(summary) : NULL;
    comm_broadcast(comm, &theirs, sizeof theirs, rank);
    comm_broadcast_json(comm, &shared, rank);
    json_t *entry = json_pack("{so si}", "name", json_text(probe->site.hosts[host].facts.name),
                              "ranks", probe->site.hosts[host].ranks);
    json_object_update_new(entry, shared);
    json_array_append_new(hosts, entry);
    slowest = theirs > worst ? rank : slowest;
    worst = fmax(worst, theirs);
    host++;
  }
  json_t *shared = comm->rank == slowest ? json_incref(detail) : NULL;
  comm_broadcast_json(comm, &shared, slowest);
  json_object_update_recursive(probe->result, shared);
  json_put(probe->result, "hosts", hosts);
  json_put(probe->result, "slowest_host",
           json_text(probe->site.hosts[probe->site.host_of[slowest]].facts.name));
  json_decref(shared);
  json_decref(summary);
  json_decref(detail);
  return comm_agree(comm, true, error);
}

struct chase probe_start_chase(struct probe *probe, enum chase_order order, void *buffer,
                               uint64_t bytes) {
  struct chase chase = {.buffer = buffer,
                        .lines = bytes / CHASE_LINE_BYTES,
                        .order = order,
                        .stride_lines = probe->settings.stride_bytes / CHASE_LINE_BYTES,
                        .key = random_key(probe->settings.seed, PURPOSE_PATTERNS, bytes)};
  /* Linking leaves the cache full of dirty lines, whose write-backs must not be timed. */
  uint64_t cache_bytes = probe->cache_bytes ? probe->cache_bytes : UNKNOWN_CACHE_BYTES;
  chase_link(&chase, comm_keepalive(probe->comm));
  chase_time(&chase, 2 * min_u64(bytes, cache_bytes) / CHASE_LINE_BYTES, probe->settings.trial_ns,
             comm_keepalive(probe->comm));
  return chase;
}

static bool check_alike(struct probe *probe, struct error *error) {
  json_t *echo = probe_settings_echo(&probe->settings);
  uint64_t mine = json_hash(echo);
  uint64_t first = mine;
  json_decref(echo);
  comm_broadcast(probe->comm, &first, sizeof first, 0);
  return comm_agree(probe->comm,
                    first == mine || fail_input(error, "rank %d has other settings than rank 0",
                                                probe->comm->rank),
                    error);
}

static bool choose_isa(struct probe *probe, struct error *error) {
  int asked = probe_settings_give(&probe->settings, "isa") ? probe->settings.isa : -1;
  uint64_t from_best = ISA_COUNT - isa_best();
  comm_allreduce(probe->comm, &from_best, 1, REDUCE_MAX);
  enum isa common = ISA_COUNT - from_best;
  probe->isa = asked >= 0 ? (enum isa)asked : common;
  return probe->isa <= common ||
         fail_input(error, "isa: not every processor has %s; use auto or %s", isa_names[probe->isa],
                    isa_names[common]);
}

/* To one CPU, and not to a share of them as in a run: moving would empty the caches. */
static bool bind_all(struct probe *probe) {
  const struct site *site = &probe->site;
  struct host_facts facts;
  host_examine(&facts);
  int cpus = (int)facts.allowed_cpus;
  uint64_t unbound = !probe->settings.bind || site->crowded || cpus == 0 ||
                     !host_bind(site->sharer_index[probe->comm->rank] * cpus / site->sharers, cpus);
  comm_allreduce(probe->comm, &unbound, 1, REDUCE_MAX);
  return !unbound;
}

json_t *probe_describe_caches(const struct probe *probe) {
  json_t *list = probe->caches.count > 0 ? json_array() : json_null();
  for (int i = 0; i < probe->caches.count; i++) {
    const struct cache_level *level = &probe->caches.levels[i];
    json_array_append_new(list, json_pack("{ss so so}", "name", level->name, "bytes",
                                          json_count(level->bytes), "instances",
                                          json_count(level->instances)));
  }
  return list;
}

static void begin_result(struct probe *probe, bool bound) {
  const struct site *site = &probe->site;
  char mpi[128] = "";
  uint64_t cores = 0;
  bool crowded = site->crowded;
  for (const struct site_host *host = site->hosts; host < site->hosts + site->host_count; host++) {
    cores += host->facts.cores;
    crowded |= host->facts.cores > 0 && (uint64_t)host->ranks > host->facts.cores;
  }
  if (probe->comm->transport)
    comm_describe(mpi, sizeof mpi);
  probe->result = result_begin(ENDING_COMPLETED, NULL);
  json_put(probe->result, "probe", json_text(probe_names[probe->settings.id]));
  json_put(probe->result, "settings", probe_settings_echo(&probe->settings));
  json_put(probe->result, "machine",
           json_pack("{si si so so ss so sb}", "hosts", site->host_count, "ranks", site->ranks,
                     "cores", cores ? json_count(cores) : json_null(), "cpu",
                     json_text(site->hosts[0].facts.cpu), "isa", isa_names[probe->isa], "mpi",
                     json_text(mpi), "bound", bound));
  json_put(probe->result, "caches", probe_describe_caches(probe));
  json_put(probe->result, "huge_page_share", json_null());
  json_put(probe->result, "warnings", json_array());
  if (crowded)
    probe_warn(probe, "there are more ranks than cores, so the figures include waiting for one");
}

bool probe_run(struct probe *probe, struct error *error) {
  struct comm *comm = probe->comm;
  if (!check_alike(probe, error) || !site_discover(&probe->site, comm, 0, error) ||
      !choose_isa(probe, error))
    return false;
  bool bound = bind_all(probe);
  caches_examine(&probe->caches);
  probe->cache_bytes = caches_largest_bytes(&probe->caches);
  comm_allreduce(comm, &probe->cache_bytes, 1, REDUCE_MAX);
  if (!comm_agree(comm, probe_plan(probe, error), error))
    return false;
  begin_result(probe, bound);
  return probe_kinds[probe->settings.id]->measure(probe, error);
}

void probe_free(struct probe *probe) {
  tier_file_leave(&probe->tier_file);
  site_free(&probe->site);
  json_decref(probe->result);
  probe->result = NULL;
}
