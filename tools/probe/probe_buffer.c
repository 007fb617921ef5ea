#include "tools/probe/probe_buffer.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "memory/tier/numa.h"

#define LEAST_HUGE_SHARE 0.9

/* Where a rank's arena lies in the memory that all ranks of its host take from the tier. */
struct slice {
  uint64_t offset, host_bytes;
};

/* Collective. */
static bool find_slice(struct probe *probe, struct slice *slice, struct error *error) {
  struct comm *comm = probe->comm;
  uint64_t bytes = arena_file_bytes(probe->arena.used_bytes);
  uint64_t *all = probe_calloc(probe, (size_t)comm->ranks, sizeof *all, error);
  if (!all)
    return false;
  bool ok = comm_allgather(comm, &bytes, all, sizeof bytes);
  for (int rank = 0; rank < comm->ranks; rank++) {
    if (rank == comm->rank)
      slice->offset = slice->host_bytes;
    if (probe->site.host_of[rank] == probe->site.host_of[comm->rank])
      slice->host_bytes += all[rank];
  }
  free(all);
  return ok;
}

/* Collective. The first rank of each host claims the file, once all have left any earlier claim. */
static bool map_file(struct probe *probe, struct slice slice, bool huge_pages,
                     struct error *error) {
  const char *path = probe->settings.tier.file.text;
  const char *host = probe_host(probe)->facts.name;
  struct tier_file *file = &probe->tier_file;
  bool first = probe_local_rank(probe) == 0;
  tier_file_leave(file);
  if (!comm_barrier(probe->comm))
    return false;
  bool claimed = !first || (tier_file_check(path, host, slice.host_bytes, error) &&
                            tier_file_claim(file, path, host, slice.host_bytes, error));
  if (!comm_agree(probe->comm, claimed, error))
    return false;
  if (!first && !tier_file_join(file, path, host, error))
    return false;
  return probe->arena.used_bytes == 0 ||
         arena_map_file(&probe->arena, file->fd, TIER_FILE_HEADER_BYTES + slice.offset, true,
                        huge_pages, error);
}

/* Collective. */
static bool map_nodes(struct probe *probe, struct slice slice, bool huge_pages,
                      struct error *error) {
  const struct tier *tier = &probe->settings.tier;
  uint64_t bytes = probe->arena.used_bytes;
  bool ok = true;
  for (int i = 0; ok && i < tier->node_count; i++)
    ok = numa_check(tier->nodes[i].number,
                    tier_bytes_on_node(tier, tier->nodes[i].number, slice.host_bytes), error);
  if (!comm_agree(probe->comm, ok, error))
    return false;
  return arena_map(&probe->arena, huge_pages, error) &&
         numa_place(&probe->arena, bytes, tier, huge_pages, error);
}

/* Collective. */
static bool map_on_tier(struct probe *probe, bool huge_pages, struct error *error) {
  enum tier_kind kind = probe->settings.tier.kind;
  struct slice slice = {0};
  if (kind == TIER_DRAM)
    return arena_map(&probe->arena, huge_pages, error);
  bool ok = find_slice(probe, &slice, error);
  if (ok && kind == TIER_FILE)
    ok = map_file(probe, slice, huge_pages, error);
  else if (ok)
    ok = map_nodes(probe, slice, huge_pages, error);
  return ok || fail_within(error, "memory.place: ");
}

bool probe_buffer_has_huge_pages(const struct probe *probe) {
  return json_figure_at(probe->result, "huge_page_share") >= LEAST_HUGE_SHARE;
}

/* Collective. */
static void record_huge_pages(struct probe *probe, uint64_t bytes, uint64_t huge_bytes) {
  enum { WHOLE = 1000 };
  uint64_t lacking = bytes ? WHOLE - WHOLE * min_u64(bytes, huge_bytes) / bytes : 0;
  comm_allreduce(probe->comm, &lacking, 1, REDUCE_MAX);
  json_put(probe->result, "huge_page_share", json_figure(1 - (double)lacking / WHOLE));
  if (!probe_buffer_has_huge_pages(probe))
    probe_warn(probe,
               "a rank got only %.0f%% of its buffer in huge pages; see "
               "/sys/kernel/mm/transparent_hugepage/enabled",
               100 * json_figure_at(probe->result, "huge_page_share"));
}

bool probe_buffer_map_arena(struct probe *probe, bool huge_pages, struct error *error) {
  struct arena *arena = &probe->arena;
  arena_align(arena, HUGE_PAGE_BYTES); /* so that whole huge pages are touched and counted */
  uint64_t bytes = arena->used_bytes;
  uint64_t before = host_huge_page_bytes();
  bool ok = map_on_tier(probe, huge_pages, error);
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

bool probe_buffer_map(struct probe *probe, uint64_t bytes, bool huge_pages, struct error *error) {
  arena_unmap(&probe->arena);
  arena_take(&probe->arena, bytes, 1);
  if (!probe_buffer_map_arena(probe, huge_pages, error))
    return false;
  arena_take(&probe->arena, bytes, 1);
  return true;
}
