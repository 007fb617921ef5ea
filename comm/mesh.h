/* The mesh of ranks: which rank does what. Ranks here are logical, and a transport maps them onto
 * processes. Workers come first, and servers after them. The replicas of a stage are neighbours,
 * since they exchange the most. */
#pragma once

#include <stdbool.h>

/* A worker computes a stage. Without servers, workers also hold master weights and moments. */
enum role { ROLE_WORKER, ROLE_SERVER };

struct mesh {
  int stages;
  int replicas;
  int servers;
  bool replicated; /* every worker owns all of its stage */
};

/* A server has no stage, and its `replica` is its number among the servers. */
enum { NO_STAGE = -1 };
struct mesh_coords {
  enum role role;
  int stage;
  int replica;
};

int mesh_workers(const struct mesh *mesh);
int mesh_ranks(const struct mesh *mesh);
int mesh_rank(const struct mesh *mesh, int stage, int replica);
struct mesh_coords mesh_place(const struct mesh *mesh, int rank);
