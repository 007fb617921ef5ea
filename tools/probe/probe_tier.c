#include "tools/probe/probe_tier.h"

#include <stdlib.h>

#include "memory/tier/numa.h"

/* A rank's part of what its host takes. */
struct slice {
  uint64_t offset, host_bytes;
};

static bool find_slice(const struct probe *probe, uint64_t bytes, struct slice *slice,
                       struct error *error) {
  struct comm *comm = probe->comm;
  uint64_t *all = calloc((size_t)comm->ranks, sizeof *all);
  bool ok = comm_agree(comm, all || fail_memory(error), error) && all &&
            comm_allgather(comm, &bytes, all, sizeof bytes);
  for (int rank = 0; ok && rank < comm->ranks; rank++) {
    uint64_t theirs = probe->site.host_of[rank] == probe->site.host_of[comm->rank] ? all[rank] : 0;
    slice->offset += rank < comm->rank ? theirs : 0;
    slice->host_bytes += theirs;
  }
  free(all);
  return ok;
}

static bool map_file(struct probe *probe, struct arena *arena, struct slice slice, bool huge_pages,
                     struct error *error) {
  const char *path = probe->settings.tier.file.text;
  const char *host = probe_host(probe)->facts.name;
  struct tier_file *file = &probe->tier_file;
  bool first = probe_place_in_host(probe) == 0;
  tier_file_leave(file);
  return comm_barrier(probe->comm) &&
         comm_agree(probe->comm,
                    !first || (tier_file_check(path, host, slice.host_bytes, error) &&
                               tier_file_claim(file, path, host, slice.host_bytes, error)),
                    error) &&
         (first || tier_file_join(file, path, host, error)) &&
         (arena->used_bytes == 0 ||
          arena_map_file(arena, file->fd, TIER_FILE_HEADER_BYTES + slice.offset, true, huge_pages,
                         error));
}

static bool map_nodes(struct probe *probe, struct arena *arena, struct slice slice, bool huge_pages,
                      struct error *error) {
  const struct tier *tier = &probe->settings.tier;
  uint64_t bytes = arena->used_bytes;
  bool ok = true;
  for (int i = 0; ok && i < tier->node_count; i++)
    ok = numa_check(tier->nodes[i].number,
                    tier_bytes_on_node(tier, tier->nodes[i].number, slice.host_bytes), error);
  return comm_agree(probe->comm, ok, error) && arena_map(arena, huge_pages, error) &&
         numa_place(arena, bytes, tier, huge_pages, error);
}

bool probe_tier_map(struct probe *probe, struct arena *arena, bool huge_pages,
                    struct error *error) {
  enum tier_kind kind = probe->settings.tier.kind;
  struct slice slice = {0};
  if (kind == TIER_DRAM)
    return arena_map(arena, huge_pages, error);
  return (find_slice(probe, arena_file_bytes(arena->used_bytes), &slice, error) &&
          (kind == TIER_FILE ? map_file : map_nodes)(probe, arena, slice, huge_pages, error)) ||
         fail_within(error, "memory.place: ");
}
