#include "comm/mesh.h"

int mesh_copies(const struct mesh *mesh) {
  return mesh->replicas * mesh->context;
}

int mesh_workers(const struct mesh *mesh) {
  return mesh->stages * mesh_copies(mesh) * mesh->tensor;
}

int mesh_ranks(const struct mesh *mesh) {
  return mesh_workers(mesh) + mesh->servers;
}

int mesh_real_ranks(const struct mesh *mesh) {
  return mesh_ranks(mesh) - mesh->virtual_peers;
}

int mesh_world_rank(const struct mesh *mesh, int rank) {
  int world_rank = rank + mesh->first;
  return world_rank < mesh_ranks(mesh) ? world_rank : world_rank - mesh_ranks(mesh);
}

static int rank_of(const struct mesh *mesh, int world_rank) {
  return world_rank - mesh->first + (world_rank < mesh->first ? mesh_ranks(mesh) : 0);
}

struct mesh_coords mesh_place(const struct mesh *mesh, int rank) {
  int world_rank = mesh_world_rank(mesh, rank);
  if (world_rank >= mesh_workers(mesh))
    return (struct mesh_coords){
        .role = ROLE_SERVER, .stage = NO_STAGE, .replica = world_rank - mesh_workers(mesh)};
  int copy = world_rank / mesh->tensor % mesh_copies(mesh);
  return (struct mesh_coords){.role = ROLE_WORKER,
                              .stage = world_rank / mesh->tensor / mesh_copies(mesh),
                              .replica = copy / mesh->context,
                              .context = copy % mesh->context,
                              .tensor = world_rank % mesh->tensor,
                              .copy = copy,
                              .expert = copy % mesh->expert};
}

int mesh_rank(const struct mesh *mesh, int stage, int copy, int tensor) {
  return rank_of(mesh, (stage * mesh_copies(mesh) + copy) * mesh->tensor + tensor);
}

int mesh_axis_size(const struct mesh *mesh, enum mesh_axis axis) {
  const int sizes[AXIS_COUNT] = {
      [AXIS_TENSOR] = mesh->tensor, [AXIS_CONTEXT] = mesh->context, [AXIS_EXPERT] = mesh->expert};
  return sizes[axis];
}

struct rank_group mesh_copy_group(const struct mesh *mesh, int rank, int count, int stride) {
  return (struct rank_group){.mesh = mesh,
                             .count = count,
                             .stride = stride * mesh->tensor,
                             .rank = rank,
                             .index = mesh_place(mesh, rank).copy / stride % count};
}

struct rank_group mesh_axis_group(const struct mesh *mesh, int rank, enum mesh_axis axis) {
  if (axis != AXIS_TENSOR)
    return mesh_copy_group(mesh, rank, mesh_axis_size(mesh, axis), 1);
  return (struct rank_group){.mesh = mesh,
                             .count = mesh->tensor,
                             .stride = 1,
                             .rank = rank,
                             .index = mesh_place(mesh, rank).tensor};
}

static int distance_from_first(const struct rank_group *group, int index) {
  return index * group->stride + (index >= group->count / 2 ? group->gap : 0);
}

int rank_group_member(const struct rank_group *group, int index) {
  int first = mesh_world_rank(group->mesh, group->rank) - distance_from_first(group, group->index);
  return rank_of(group->mesh, first + distance_from_first(group, index));
}
