#include "run/job/site.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

static bool allocate(struct site *site, int ranks, int hosts, struct error *error) {
  *site = (struct site){.ranks = ranks,
                        .hosts = calloc((size_t)hosts, sizeof *site->hosts),
                        .host_of = calloc((size_t)ranks, sizeof *site->host_of),
                        .sharer_index = calloc((size_t)ranks, sizeof *site->sharer_index)};
  return (site->hosts && site->host_of && site->sharer_index) || fail_memory(error);
}

bool site_imagine(struct site *site, int ranks, struct error *error) {
  struct site_host local = {.ranks = ranks};
  host_examine(&local.facts);
  return site_imagine_hosts(site, &local, ranks, ranks, error);
}

bool site_imagine_hosts(struct site *site, const struct site_host *like, int ranks,
                        int ranks_per_host, struct error *error) {
  int hosts = (ranks + ranks_per_host - 1) / ranks_per_host;
  if (!allocate(site, ranks, hosts, error))
    return false;
  site->host_count = hosts;
  site->sharers = ranks_per_host;
  for (int rank = 0; rank < ranks; rank++) {
    site->host_of[rank] = rank / ranks_per_host;
    struct site_host *host = &site->hosts[site->host_of[rank]];
    host->facts = like->facts;
    host->ranks++;
    host->gpu_bytes += like->gpu_bytes / (uint64_t)like->ranks;
  }
  return true;
}

static void add_rank(struct site *site, int rank, const struct host_facts *facts) {
  int index = site->host_count - 1; /* ranks mostly come host by host */
  while (index >= 0 && strcmp(site->hosts[index].facts.name, facts->name) != 0)
    index--;
  if (index < 0) {
    index = site->host_count++;
    site->hosts[index].facts = *facts;
  }
  struct site_host *host = &site->hosts[index];
  host->facts.available_bytes = min_u64(host->facts.available_bytes, facts->available_bytes);
  host->ranks++;
  site->host_of[rank] = index;
}

bool site_discover(struct site *site, struct comm *comm, int spares, struct error *error) {
  struct host_facts mine;
  struct host_facts *all = calloc((size_t)comm->ranks, sizeof *all);
  host_examine(&mine);
  bool ok = allocate(site, comm->ranks, comm->ranks, error) && (all || fail_memory(error));
  bool all_ok = comm_agree(comm, ok, error);
  ok = ok && all_ok;
  if (ok)
    ok = comm_allgather(comm, &mine, all, sizeof mine);
  for (int rank = 0; ok && rank < comm->ranks; rank++) {
    bool shares = rank < comm->ranks - spares && strcmp(all[rank].name, mine.name) == 0 &&
                  all[rank].allowed_id == mine.allowed_id;
    add_rank(site, rank, &all[rank]);
    site->sharer_index[rank] = shares ? site->sharers : -1;
    site->sharers += shares;
  }
  free(all);
  uint64_t crowded = mine.allowed_cpus > 0 && (uint64_t)site->sharers > mine.allowed_cpus;
  comm_allreduce(comm, &crowded, 1, REDUCE_MAX);
  site->crowded = crowded;
  return comm_agree(comm, ok, error);
}

static int local_rank(const struct site *site, int rank) {
  int index = 0;
  for (int other = 0; other < rank; other++)
    index += site->host_of[other] == site->host_of[rank];
  return index;
}

/* One rank's share of a GPU's memory, less what CUDA and NCCL take for themselves. */
static uint64_t usable_gpu_bytes(const struct gpu_facts *gpu, uint64_t sharers) {
  uint64_t part = gpu->bytes / sharers;
  return part - min_u64(part, 3 * GIB / 2);
}

static void divide_gpu_memory(struct site *site, const struct gpu_facts *all, int spares) {
  for (int host = 0; host < site->host_count; host++)
    site->hosts[host].gpu_bytes = UINT64_MAX;
  for (int rank = 0; rank < site->ranks; rank++) {
    struct site_host *host = &site->hosts[site->host_of[rank]];
    uint64_t sharers = 1;
    for (int other = 0; other < site->ranks; other++) {
      bool shares = other != rank && memcmp(all[rank].uuid, all[other].uuid, sizeof all->uuid) == 0;
      sharers += shares;
      site->gpus_shared |= shares && rank < other && other < site->ranks - spares;
    }
    host->gpu_bytes =
        min_u64(host->gpu_bytes, (uint64_t)host->ranks * usable_gpu_bytes(&all[rank], sharers));
  }
}

bool site_find_gpus(struct site *site, struct comm *comm, int spares, struct error *error) {
  struct gpu_facts *all = calloc((size_t)site->ranks, sizeof *all);
  bool ok = (all || fail_memory(error)) &&
            (gpu_find(local_rank(site, comm->rank), &site->gpu, error) ||
             fail_within(error, "on %s, ", site->hosts[site->host_of[comm->rank]].facts.name));
  bool all_ok = comm_agree(comm, ok, error);
  ok = ok && all_ok;
  if (ok)
    ok = comm_allgather(comm, &site->gpu, all, sizeof *all);
  if (ok)
    divide_gpu_memory(site, all, spares);
  free(all);
  return ok;
}

bool site_imagine_gpus(struct site *site) {
  if (!gpu_find(0, &site->gpu, &site->no_gpu))
    return false;
  site->hosts[0].gpu_bytes =
      (uint64_t)site->ranks *
      usable_gpu_bytes(&site->gpu, divide_up((uint64_t)site->ranks, (uint64_t)site->gpu.visible));
  return true;
}

bool site_bind(const struct site *site, int rank) {
  return !site->crowded && site->sharer_index[rank] >= 0 &&
         host_bind(site->sharer_index[rank], site->sharers);
}

bool site_is_first_on_host(const struct site *site, int rank) {
  return local_rank(site, rank) == 0;
}

void site_free(struct site *site) {
  free(site->hosts);
  free(site->host_of);
  free(site->sharer_index);
  *site = (struct site){0};
}
