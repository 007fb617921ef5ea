/* The mesh of ranks: which rank does what. A transport maps ranks onto processes.
 *
 * Workers come first, in Megatron's order: the tensor axis varies fastest, then the context axis,
 * the replica and the stage. So the ranks that exchange the most are neighbours. Servers come last.
 *
 * The workers of a stage with one tensor index hold the same weights, and are called its *copies*:
 * there is one for each replica and context index. The expert axis takes no further ranks, but
 * divides the experts among neighbouring copies.
 *
 * A job may run only a share of its mesh. A *world rank* counts from the start of the whole mesh. A
 * plain rank counts from the first that is run, and wraps round at the end of the mesh. So the
 * ranks that are run have the numbers of their processes, and all higher ranks are virtual peers.
 */
#pragma once

#include <stdbool.h>

/* A worker computes a stage. Without servers, workers also hold master weights and moments. */
enum role { ROLE_WORKER, ROLE_SERVER };

/* The axes along which a layer's activations are exchanged. */
enum mesh_axis { AXIS_TENSOR, AXIS_CONTEXT, AXIS_EXPERT, AXIS_COUNT };

struct mesh {
  int stages;
  int replicas;
  int servers;
  bool replicated;             /* every worker owns all of its stage */
  int tensor, context, expert; /* the sizes of those axes, each at least 1 */
  int first;                   /* the world rank of rank 0 */
  int virtual_peers;           /* how many ranks are not run */
};

/* A server has no stage, and its `replica` is its number among the servers. */
enum { NO_STAGE = -1 };
struct mesh_coords {
  enum role role;
  int stage;
  int replica;
  int context, tensor;
  int copy, expert; /* these follow from `replica` and `context` */
};

int mesh_copies(const struct mesh *mesh);
int mesh_workers(const struct mesh *mesh);
int mesh_ranks(const struct mesh *mesh);
int mesh_real_ranks(const struct mesh *mesh);
int mesh_world_rank(const struct mesh *mesh, int rank);

struct mesh_coords mesh_place(const struct mesh *mesh, int rank);
int mesh_rank(const struct mesh *mesh, int stage, int copy, int tensor);

/* The ranks of a collective, which lie `stride` apart in the world. */
struct rank_group {
  const struct mesh *mesh;
  int count, stride;
  int gap;         /* the second half of the members lies this much further on */
  int rank, index; /* one member, and its position in the group */
};

/* The group of a worker along an axis. */
struct rank_group mesh_axis_group(const struct mesh *mesh, int rank, enum mesh_axis axis);
int mesh_axis_size(const struct mesh *mesh, enum mesh_axis axis);

/* The group of `count` of a worker's copies, `stride` copies apart, that includes the worker. */
struct rank_group mesh_copy_group(const struct mesh *mesh, int rank, int count, int stride);

int rank_group_member(const struct rank_group *group, int index);
