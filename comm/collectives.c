/* The collectives of comm/comm.h. A lone rank does them without a transport. */
#include <stdlib.h>
#include <string.h>

#include "base/heap.h"
#include "comm/comm.h"
#include "comm/comm_internal.h"

static bool gather(struct comm *comm, const void *mine, void *all, size_t bytes, bool to_all) {
  struct request request = {0};
  if (comm->ranks == 1)
    memcpy(all, mine, bytes);
  else if (comm_ok(comm))
    comm_check_started(comm, &request,
                       comm->transport->gather(comm->channel, &request, mine, all, bytes, to_all));
  return comm_wait(comm, &request);
}

bool comm_gather(struct comm *comm, const void *mine, void *at_rank_0, size_t bytes) {
  return gather(comm, mine, at_rank_0, bytes, false);
}

bool comm_allgather(struct comm *comm, const void *mine, void *all, size_t bytes) {
  return gather(comm, mine, all, bytes, true);
}

bool comm_broadcast(struct comm *comm, void *data, size_t bytes, int root) {
  struct request request = {0};
  if (comm->ranks > 1 && comm_ok(comm))
    comm_check_started(comm, &request,
                       comm->transport->broadcast(comm->channel, &request, data, bytes, root));
  return comm_wait(comm, &request);
}

bool comm_broadcast_json(struct comm *comm, json_t **value, int root) {
  bool is_root = comm->rank == root;
  char *text = is_root && *value ? json_dumps(*value, JSON_COMPACT) : NULL;
  uint64_t bytes = text ? strlen(text) : 0;
  comm_broadcast(comm, &bytes, sizeof bytes, root);
  if (comm_ok(comm) && !is_root)
    text = heap_malloc(bytes + 1);
  if (bytes > 0)
    comm_broadcast(comm, text, bytes, root);
  if (!is_root)
    *value = comm_ok(comm) && bytes > 0 ? json_loadb(text, bytes, 0, NULL) : NULL;
  free(text);
  return comm_ok(comm);
}

void comm_start_allreduce(struct comm *comm, struct request *request, uint64_t *values,
                          size_t count, enum reduction reduction) {
  if (comm->ranks > 1 && comm_ok(comm))
    comm_check_started(comm, request,
                       comm->transport->reduce(comm->channel, request, values, count, reduction));
}

bool comm_allreduce(struct comm *comm, uint64_t *values, size_t count, enum reduction reduction) {
  struct request request = {0};
  comm_start_allreduce(comm, &request, values, count, reduction);
  return comm_wait(comm, &request);
}

bool comm_barrier(struct comm *comm) {
  uint64_t nothing = 0;
  return comm_allreduce(comm, &nothing, 1, REDUCE_MAX);
}

void comm_start_float_sum(struct comm *comm, struct request *request, const float *mine,
                          float *sums, size_t count) {
  if (comm->ranks == 1)
    memcpy(sums, mine, count * sizeof *sums);
  else if (comm_ok(comm))
    comm_check_started(comm, request,
                       comm->transport->sum_floats(comm->channel, request, mine, sums, count));
}

bool comm_agree(struct comm *comm, bool ok, struct error *error) {
  /* Counting ranks from the end lets a maximum find the lowest rank that failed. */
  uint64_t from_end = ok ? 0 : (uint64_t)(comm->ranks - comm->rank);
  comm_allreduce(comm, &from_end, 1, REDUCE_MAX);
  if (comm_ok(comm) && from_end > 0)
    comm_broadcast(comm, error, sizeof *error, comm->ranks - (int)from_end);
  if (!comm_ok(comm))
    *error = comm_world(comm)->error;
  return comm_ok(comm) && from_end == 0;
}
