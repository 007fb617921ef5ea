/* comm/transport/nccl_driver.h on the real NCCL library. */
#include <nccl.h>
#include <stdlib.h>
#include <string.h>

#include "comm/transport/nccl_driver.h"

_Static_assert(sizeof(struct nccl_id) == sizeof(ncclUniqueId), "NCCL has changed");

/* NCCL has a stream of its own, so that kernels go on while it waits for a peer. */
struct nccl {
  ncclComm_t comm;
  cudaStream_t stream;
};

static const char *problem_of(ncclResult_t result) {
  return result == ncclSuccess || result == ncclInProgress ? NULL : ncclGetErrorString(result);
}

static const char *make_id(struct nccl_id *id) {
  ncclUniqueId made = {{0}};
  ncclResult_t result = ncclGetUniqueId(&made);
  memcpy(id, &made, sizeof made);
  return problem_of(result);
}

static const char *open_comm(const struct nccl_id *id, int rank, int ranks, struct nccl **opened) {
  struct nccl *nccl = calloc(1, sizeof *nccl);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  ncclUniqueId unique;
  *opened = nccl;
  if (!nccl)
    return "out of memory";
  config.blocking = 0;
  memcpy(&unique, id, sizeof unique);
  cudaError_t status = cudaStreamCreateWithFlags(&nccl->stream, cudaStreamNonBlocking);
  if (status != cudaSuccess)
    return cudaGetErrorString(status);
  return problem_of(ncclCommInitRankConfig(&nccl->comm, ranks, unique, rank, &config));
}

static const char *start_group(struct nccl *nccl, const struct nccl_move *moves, size_t count) {
  const char *problem = problem_of(ncclGroupStart());
  if (problem)
    return problem;
  for (const struct nccl_move *move = moves; !problem && move < moves + count; move++)
    problem = problem_of(
        move->sends
            ? ncclSend(move->data, move->bytes, ncclUint8, move->peer, nccl->comm, nccl->stream)
            : ncclRecv(move->data, move->bytes, ncclUint8, move->peer, nccl->comm, nccl->stream));
  const char *at_end = problem_of(ncclGroupEnd());
  return problem ? problem : at_end;
}

/* A group is not on the stream until the communicator is no longer in progress. */
static const char *poll_comm(struct nccl *nccl, bool *done) {
  ncclResult_t state = ncclSuccess;
  const char *problem = problem_of(ncclCommGetAsyncError(nccl->comm, &state));
  *done = false;
  if (problem || state != ncclSuccess)
    return problem ? problem : problem_of(state);
  cudaError_t status = cudaStreamQuery(nccl->stream);
  *done = status == cudaSuccess;
  return *done || status == cudaErrorNotReady ? NULL : cudaGetErrorString(status);
}

static void abort_comm(struct nccl *nccl) {
  if (nccl->comm)
    ncclCommAbort(nccl->comm);
  if (nccl->stream)
    cudaStreamDestroy(nccl->stream);
  free(nccl);
}

const struct nccl_driver *const nccl_driver =
    &(const struct nccl_driver){make_id, open_comm, start_group, poll_comm, abort_comm};
