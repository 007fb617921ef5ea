/* Which rank does what. Ranks here are logical: a transport maps them onto processes. The replicas
 * of a stage are neighbours, since they exchange the most. */
#ifndef COMM_GRID_H
#define COMM_GRID_H

enum role { ROLE_WORKER }; /* computes a stage, and owns a shard of it */

struct grid {
  int stages;
  int replicas;
  int host_ranks; /* the most ranks that any one host has */
};

struct place {
  enum role role;
  int stage;
  int replica;
};

int grid_ranks(const struct grid *grid);
int grid_rank(const struct grid *grid, int stage, int replica);
struct place grid_place(const struct grid *grid, int rank);

/* A rank's keeper holds the redundancy for its shard, and the rank is its keeper's ward. The keeper
 * is on the next host when ranks fill several hosts in order, and otherwise the next rank. */
int grid_keeper(const struct grid *grid, int rank);
int grid_ward(const struct grid *grid, int rank);

#endif
