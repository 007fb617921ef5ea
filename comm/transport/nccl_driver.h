/* All that trainmem asks of NCCL. Each call that can fail returns NULL on success, and otherwise
 * NCCL's message. None blocks: after open() or start(), poll until it is done before the next
 * call. */
#ifndef COMM_TRANSPORT_NCCL_DRIVER_H
#define COMM_TRANSPORT_NCCL_DRIVER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct nccl_id {
  char bytes[128];
};

/* One ncclSend() or ncclRecv(). */
struct nccl_move {
  void *data;
  uint64_t bytes;
  int peer;
  bool sends;
};

struct nccl;

struct nccl_driver {
  const char *(*make_id)(struct nccl_id *id);
  /* Call abort() on the result whether or not this succeeds. */
  const char *(*open)(const struct nccl_id *id, int rank, int ranks, struct nccl **nccl);
  /* Starts the moves as one NCCL group. */
  const char *(*start)(struct nccl *nccl, const struct nccl_move *moves, size_t count);
  const char *(*poll)(struct nccl *nccl, bool *done);
  void (*abort)(struct nccl *nccl);
};

extern const struct nccl_driver *const nccl_driver; /* NULL in a build without CUDA */

#endif
