/* Which rank does what. Ranks here are logical: a transport maps them onto processes. The replicas
 * of a stage are neighbours, since they exchange the most. */
#ifndef COMM_GRID_H
#define COMM_GRID_H

enum role { ROLE_WORKER }; /* computes a stage, and owns a shard of it */

struct grid {
  int stages;
  int replicas;
};

struct place {
  enum role role;
  int stage;
  int replica;
};

int grid_ranks(const struct grid *grid);
int grid_rank(const struct grid *grid, int stage, int replica);
struct place grid_place(const struct grid *grid, int rank);

#endif
