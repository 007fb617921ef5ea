#include "comm/grid.h"

int grid_ranks(const struct grid *grid) {
  return grid->stages * grid->replicas;
}

int grid_rank(const struct grid *grid, int stage, int replica) {
  return stage * grid->replicas + replica;
}

struct place grid_place(const struct grid *grid, int rank) {
  return (struct place){ROLE_WORKER, rank / grid->replicas, rank % grid->replicas};
}

static int stride(const struct grid *grid) {
  return grid->host_ranks > 0 && grid->host_ranks < grid_ranks(grid) ? grid->host_ranks : 1;
}

int grid_keeper(const struct grid *grid, int rank) {
  return (rank + stride(grid)) % grid_ranks(grid);
}

int grid_ward(const struct grid *grid, int rank) {
  return (rank + grid_ranks(grid) - stride(grid)) % grid_ranks(grid);
}
