#include "comm/grid.h"

int grid_workers(const struct grid *grid) {
  return grid->stages * grid->replicas;
}

int grid_ranks(const struct grid *grid) {
  return grid_workers(grid) + grid->servers;
}

int grid_rank(const struct grid *grid, int stage, int replica) {
  return stage * grid->replicas + replica;
}

struct place grid_place(const struct grid *grid, int rank) {
  if (rank >= grid_workers(grid))
    return (struct place){ROLE_SERVER, NO_STAGE, rank - grid_workers(grid)};
  return (struct place){ROLE_WORKER, rank / grid->replicas, rank % grid->replicas};
}
