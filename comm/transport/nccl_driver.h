/* All that we ask of NCCL. Each call that can fail gives NULL, or else NCCL's message. None blocks:
 * after open() and start(), poll until it is done before the next. */
#ifndef COMM_TRANSPORT_NCCL_DRIVER_H
#define COMM_TRANSPORT_NCCL_DRIVER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct nccl_id {
  char bytes[128];
};

struct nccl_move {
  void *data;
  uint64_t bytes;
  int peer;
  bool sends;
};

struct nccl;

struct nccl_driver {
  const char *(*make_id)(struct nccl_id *id);
  const char *(*open)(const struct nccl_id *id, int rank, int ranks,
                      struct nccl **nccl); /* abort it either way */
  const char *(*start)(struct nccl *nccl, const struct nccl_move *moves,
                       size_t count); /* as one group */
  const char *(*poll)(struct nccl *nccl, bool *done);
  void (*abort)(struct nccl *nccl);
};

extern const struct nccl_driver *const nccl_driver; /* NULL in a build without CUDA */

#endif
