#include "cli/estate.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/text.h"
#include "cli/job_gpu.h"
#include "cli/job_tiers.h"
#include "comm/wire.h"
#include "memory/numa.h"

/* How a borrower finds a file of its lender's, which need have no name. */
struct loan {
  uint64_t pid, inode;
  struct backing backing;
};

struct mapping {
  struct estate *estate;
  const struct job *job;
  struct comm *world;
  struct budget budget;
  int member;         /* or -1 for a spare */
  enum tenure tenure; /* of the weights */
  struct loans {
    struct loan weights, board;
  } loans;
};

static bool blamed(const struct mapping *mapping, enum region_id region, struct error *error) {
  const struct site *site = mapping->job->site;
  error_prefix(error, "on %s, ", site->hosts[site->host_of[mapping->world->rank]].facts.name);
  scenario_blame_place(mapping->job->scenario, region, error);
  return false;
}

static bool open_files(const struct mapping *mapping, bool claims, struct error *error) {
  const struct job *job = mapping->job;
  int host = job->site->host_of[mapping->world->rank];
  const char *name = job->site->hosts[host].facts.name;
  for (enum region_id region = 0; region < REGION_COUNT; region++) {
    const struct tier *tier = &job->scenario->tiers[region];
    struct tier_file *file = &mapping->estate->files[region];
    if (tier->kind == TIER_FILE && job->tier_uses[region].first == region &&
        !(claims ? tier_file_claim(file, tier->file.text, name, tiers_file_bytes(job, host, region),
                                   error)
                 : tier_file_join(file, tier->file.text, name, error)))
      return blamed(mapping, region, error);
  }
  return true;
}

static bool make_memory_file(struct estate *estate, uint64_t bytes, struct backing *backing,
                             struct error *error) {
  *backing = (struct backing){memfd_create("trainmem", MFD_CLOEXEC), 0};
  if (backing->fd >= 0)
    estate->memory_files[estate->memory_file_count++] = backing->fd;
  return (backing->fd >= 0 && ftruncate(backing->fd, (off_t)arena_file_bytes(bytes)) == 0) ||
         fail_system(error, "cannot make memory to share: %s", strerror(errno));
}

static struct loan loan_of(struct backing backing) {
  struct stat status = {0};
  fstat(backing.fd, &status);
  return (struct loan){(uint64_t)getpid(), status.st_ino, backing};
}

static bool map_region(struct mapping *mapping, enum region_id region, struct error *error) {
  const struct job *job = mapping->job;
  const struct tier *tier = &job->scenario->tiers[region];
  struct estate *estate = mapping->estate;
  struct arena *arena = &estate->arenas.apart[region];
  uint64_t bytes = arena->used_bytes = mapping->budget.apart_bytes[region];
  bool huge_pages = job->scenario->huge_pages;
  bool lends = region == REGION_WEIGHTS && mapping->tenure == TENURE_LENT;
  struct backing backing = {-1, 0};
  if (tier->kind == TIER_FILE)
    backing = (struct backing){estate->files[job->tier_uses[region].first].fd,
                               tiers_file_offset(job, mapping->world->rank, region)};
  else if (lends && !make_memory_file(estate, bytes, &backing, error))
    return false;
  if (lends) {
    estate->arenas.weights = backing;
    mapping->loans.weights = loan_of(backing);
  }
  return (backing.fd < 0
              ? arena_map(arena, huge_pages, error)
              : arena_map_file(arena, backing.fd, backing.offset, true, huge_pages, error)) &&
         (tier->kind != TIER_NUMA || numa_place(arena, bytes, tier, huge_pages, error));
}

static void carve_board(struct mapping *mapping) {
  const struct partition *partition = &mapping->job->partition;
  int borrower = 0;
  int lender = shards_lender(&partition->shards, mapping->member);
  for (int other = lender + 1; other <= mapping->member; other++)
    borrower += shards_lender(&partition->shards, other) == lender;
  board_carve(&mapping->estate->board,
              partition_region_bytes(partition, mapping->member, REGION_WEIGHTS), borrower,
              &mapping->estate->board_arena);
}

static bool lend_board(struct mapping *mapping, struct error *error) {
  struct arena *arena = &mapping->estate->board_arena;
  struct backing backing;
  carve_board(mapping);
  if (!make_memory_file(mapping->estate, arena->used_bytes, &backing, error) ||
      !arena_map_file(arena, backing.fd, 0, true, false, error))
    return false;
  carve_board(mapping);
  mapping->loans.board = loan_of(backing);
  return true;
}

void estate_touch(uint8_t *start, uint64_t bytes, struct comm *world) {
  for (uint64_t at = 0; at < bytes; at += MIB) {
    memset(start + at, 0, min_u64(MIB, bytes - at));
    comm_poll(world);
  }
}

static bool map_gpu(struct mapping *mapping, struct error *error) {
  struct arenas *arenas = &mapping->estate->arenas;
  arenas->on_gpu.used_bytes = mapping->budget.gpu_bytes;
  arenas->wire.used_bytes = mapping->budget.wire_bytes;
  return gpu_map(&arenas->on_gpu, false, error) && gpu_map(&arenas->wire, false, error);
}

static bool map_own(struct mapping *mapping, struct error *error) {
  struct arenas *arenas = &mapping->estate->arenas;
  const struct budget *budget = &mapping->budget;
  bool spare = mapping->member < 0;
  arenas->common.used_bytes = budget->common_bytes;
  if (!arena_map(&arenas->common, mapping->job->scenario->huge_pages, error) ||
      (arenas->gpu && !map_gpu(mapping, error)))
    return false;
  /* A spare takes its pages now, so that it has them when it is needed. */
  estate_touch(arenas->common.base, spare ? budget->common_bytes : 0, mapping->world);
  for (enum region_id region = 0; region < REGION_COUNT; region++) {
    if (budget->apart_bytes[region] == 0 || (region == REGION_WEIGHTS && budget->borrows))
      continue;
    if (!map_region(mapping, region, error))
      return blamed(mapping, region, error);
    estate_touch(arenas->apart[region].base, spare ? budget->apart_bytes[region] : 0,
                 mapping->world);
  }
  return mapping->tenure != TENURE_LENT || lend_board(mapping, error);
}

static bool borrow(struct arena *arena, struct loan loan, bool writable, bool huge_pages,
                   struct error *error) {
  char name[64];
  struct stat status;
  text_format(name, sizeof name, "/proc/%d/fd/%d", (int)loan.pid, loan.backing.fd);
  int fd =
      stat(name, &status) == 0 && status.st_ino == loan.inode ? open(name, O_RDWR | O_CLOEXEC) : -1;
  if (fd < 0)
    return fail_input(error,
                      "memory.share_weights: a rank cannot open %s, where its neighbour has the "
                      "weights; start a host's ranks in one container, as one user",
                      name);
  bool ok = arena_map_file(arena, fd, loan.backing.offset, writable, huge_pages, error);
  close(fd);
  return ok;
}

static bool map_borrowed(struct mapping *mapping, const struct loans *all, struct error *error) {
  struct estate *estate = mapping->estate;
  struct arena *weights = &estate->arenas.apart[REGION_WEIGHTS];
  const struct loans *loans = &all[mapping->world->rank - mapping->member +
                                   shards_lender(&mapping->job->partition.shards, mapping->member)];
  weights->used_bytes = mapping->budget.apart_bytes[REGION_WEIGHTS];
  carve_board(mapping);
  if (!borrow(weights, loans->weights, false, mapping->job->scenario->huge_pages, error) ||
      !borrow(&estate->board_arena, loans->board, true, false, error))
    return false;
  carve_board(mapping);
  return true;
}

static bool share_weights(struct mapping *mapping, struct error *error) {
  struct comm *world = mapping->world;
  struct loans *all = calloc((size_t)world->ranks, sizeof *all);
  bool ok = comm_agree(world, all || fail_memory(error), error) && all &&
            comm_gather_all(world, &mapping->loans, all, sizeof *all) &&
            (mapping->tenure != TENURE_BORROWED || map_borrowed(mapping, all, error));
  free(all);
  return comm_agree(world, ok, error);
}

bool estate_map(struct estate *estate, const struct job *job, struct comm *world,
                struct error *error) {
  bool spare = world->rank >= world->ranks - (int)job->scenario->spares;
  bool first = site_is_first_on_host(job->site, world->rank);
  struct mapping mapping = {.estate = estate,
                            .job = job,
                            .world = world,
                            .budget = engine_budget(job, world->rank),
                            .member = spare ? -1 : world->rank % job->members};
  mapping.tenure = spare ? TENURE_OWN : tiers_tenure(job, mapping.member, REGION_WEIGHTS);
  return comm_agree(world, !first || open_files(&mapping, true, error), error) &&
         comm_agree(world,
                    (first || open_files(&mapping, false, error)) && map_own(&mapping, error),
                    error) &&
         (!job->scenario->share_weights || share_weights(&mapping, error));
}

bool estate_open_gpu(struct estate *estate, const struct job *job, struct comm *world,
                     struct error *error) {
  struct gpu_options options = {job->site->gpu, job->code, comm_beating(world), &world->timeout_ns,
                                &world->error};
  estate->arenas.gpu = job_is_on_gpu(job) ? &estate->gpu : NULL;
  return !estate->arenas.gpu || comm_agree(world, gpu_open(&estate->gpu, &options, error), error);
}

bool estate_connect(struct estate *estate, const struct job *job, struct comm *comm) {
  if (!estate->arenas.gpu)
    return true;
  bool *peers = calloc((size_t)job->members, sizeof *peers);
  if (peers)
    job_gpu_peers(job, comm->rank, peers);
  bool ok = (peers || fail_memory(&comm_whole(comm)->error)) &&
            wire_connect(comm, &(struct wire_options){&estate->gpu, &estate->arenas.wire, peers});
  free(peers);
  return ok;
}

void estate_clear(struct estate *estate) {
  estate->arenas.on_gpu.used_bytes = estate->arenas.wire.used_bytes = 0;
  arena_clear(&estate->arenas.common);
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    if (estate->arenas.apart[region].base)
      arena_clear(&estate->arenas.apart[region]);
}

void estate_release(struct estate *estate, bool all) {
  if (all)
    arena_unmap(&estate->arenas.common);
  gpu_unmap(&estate->arenas.on_gpu, false);
  gpu_unmap(&estate->arenas.wire, false);
  gpu_close(&estate->gpu);
  arena_unmap(&estate->board_arena);
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    arena_unmap(&estate->arenas.apart[region]);
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    tier_file_leave(&estate->files[region]);
  while (estate->memory_file_count > 0)
    close(estate->memory_files[--estate->memory_file_count]);
}
