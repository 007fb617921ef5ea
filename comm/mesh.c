#include "comm/mesh.h"

int mesh_workers(const struct mesh *mesh) {
  return mesh->stages * mesh->replicas;
}

int mesh_ranks(const struct mesh *mesh) {
  return mesh_workers(mesh) + mesh->servers;
}

int mesh_rank(const struct mesh *mesh, int stage, int replica) {
  return stage * mesh->replicas + replica;
}

struct mesh_coords mesh_place(const struct mesh *mesh, int rank) {
  if (rank >= mesh_workers(mesh))
    return (struct mesh_coords){ROLE_SERVER, NO_STAGE, rank - mesh_workers(mesh)};
  return (struct mesh_coords){ROLE_WORKER, rank / mesh->replicas, rank % mesh->replicas};
}
