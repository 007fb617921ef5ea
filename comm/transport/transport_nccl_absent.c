/* Stands in for the NCCL transport. The linker takes this only for a program without
 * transport_nccl_cuda.c. */
#include "comm/transport/gpu_transport.h"

void transport_nccl_open(struct comm *comm, const bool *peers) {
  (void)comm, (void)peers;
  INVARIANT_FAIL("a build without CUDA has messages on a GPU");
}
