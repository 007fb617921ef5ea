/* A test double of NCCL. A communicator is a folder. When a group reaches the head of its stream,
 * it leaves a file for each peer, with its calls and what it sends. It ends only once each peer has
 * left the mirror image. So a group waits for the peer as NCCL's does, and calls in the wrong order
 * deadlock or are caught. */
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "base/text.h"
#include "tests/doubles/doubles.h"

enum { MAX_RANKS = 64, MAX_CALLS = 2 * MAX_RANKS, FAULTY_GROUP = 10 };

struct call {
  void *data;
  uint64_t bytes;
  int peer;
  bool sends;
};

struct ncclComm {
  ncclUniqueId id;
  int rank, ranks;
  enum { IDLE, STARTING, LAUNCHING, QUEUED, OFFERED } state;
  ncclResult_t error;
  bool stalled;
  struct call calls[MAX_CALLS];
  int call_count;
  uint64_t groups, groups_with[MAX_RANKS];
};

static struct {
  bool open;
  struct ncclComm *comm;
} group;

const char *ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote process exited or there was a network error"
                                   : "unhandled system error";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
  *uniqueId = (ncclUniqueId){"nccl.XXXXXX"};
  return mkdtemp(uniqueId->internal) ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config) {
  if (config->blocking != 0 || nranks > MAX_RANKS || !path_is_folder(commId.internal) ||
      !(*comm = calloc(1, sizeof **comm)))
    double_misused("a communicator could block, or has no id");
  **comm = (struct ncclComm){.id = commId, .rank = rank, .ranks = nranks, .state = STARTING};
  return ncclInProgress;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  free(comm);
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
  bool in_progress = comm->state == STARTING || comm->state == LAUNCHING;
  comm->state = comm->state == STARTING ? IDLE : comm->state == LAUNCHING ? QUEUED : comm->state;
  *asyncError = in_progress ? ncclInProgress : comm->error;
  return ncclSuccess;
}

static struct path file_between(const struct ncclComm *comm, int from, int to) {
  struct path name;
  text_format(name.text, sizeof name.text, "%s/%d-%d.%d", comm->id.internal, from, to,
              (int)comm->groups_with[from + to - comm->rank]);
  return name;
}

static bool has_calls_with(const struct ncclComm *comm, int peer) {
  for (int i = 0; i < comm->call_count; i++)
    if (comm->calls[i].peer == peer)
      return true;
  return false;
}

/* The sizes of its sends and of its receives, each in order and ended by 0, and then what it sends.
 */
static void write_calls(const struct ncclComm *comm, int peer, bool mirrored, FILE *file) {
  for (int sends = 0; sends < 2; sends++) {
    for (const struct call *call = comm->calls; call < comm->calls + comm->call_count; call++)
      if (call->peer == peer && call->sends == (sends != mirrored))
        fwrite(&call->bytes, sizeof call->bytes, 1, file);
    fwrite(&(uint64_t){0}, sizeof(uint64_t), 1, file);
  }
  for (const struct call *call = comm->calls; !mirrored && call < comm->calls + comm->call_count;
       call++)
    if (call->peer == peer && call->sends)
      fwrite(call->data, 1, call->bytes, file);
}

static void offer(const struct ncclComm *comm, int peer) {
  struct path name = file_between(comm, comm->rank, peer);
  struct path draft = name;
  text_append(draft.text, sizeof draft.text, ".draft");
  FILE *file = fopen(draft.text, "w");
  if (file)
    write_calls(comm, peer, false, file);
  if (!file || fclose(file) != 0 || rename(draft.text, name.text) != 0)
    double_misused("its folder cannot be written");
}

static void take(struct ncclComm *comm, int peer) {
  struct path name = file_between(comm, peer, comm->rank);
  struct error error;
  char *theirs = NULL;
  char *expected = NULL;
  size_t bytes = 0;
  size_t at = 0;
  FILE *mirror = open_memstream(&expected, &at);
  if (mirror)
    write_calls(comm, peer, true, mirror);
  if (!mirror || fclose(mirror) != 0 ||
      !file_read_all(name.text, INT32_MAX, &theirs, &bytes, &error) || bytes < at ||
      memcmp(theirs, expected, at) != 0)
    double_misused("a group's calls are not the mirror image of its peer's");
  for (const struct call *call = comm->calls; call < comm->calls + comm->call_count; call++) {
    if (call->peer == peer && !call->sends) {
      memcpy(call->data, theirs + at, call->bytes);
      at += call->bytes;
    }
  }
  free(theirs);
  free(expected);
  unlink(name.text);
  comm->groups_with[peer]++;
}

static void with_each_peer(struct ncclComm *comm, bool offers) {
  double_reach(true);
  for (int peer = 0; peer < comm->ranks; peer++) {
    if (has_calls_with(comm, peer) && offers)
      offer(comm, peer);
    else if (has_calls_with(comm, peer))
      take(comm, peer);
  }
  double_reach(false);
  comm->state = offers ? OFFERED : IDLE;
}

static bool is_done(void *context) {
  struct ncclComm *comm = context;
  if (comm->state == LAUNCHING)
    double_misused("a stream was taken for done before the group was on it");
  if (comm->state == QUEUED && !comm->stalled)
    with_each_peer(comm, true);
  for (int peer = 0; comm->state == OFFERED && peer < comm->ranks; peer++)
    if (has_calls_with(comm, peer) && !path_exists(file_between(comm, peer, comm->rank).text))
      return false;
  if (comm->state == OFFERED)
    with_each_peer(comm, false);
  return comm->state == IDLE;
}

ncclResult_t ncclGroupStart(void) {
  group.open = true;
  group.comm = NULL;
  return ncclSuccess;
}

static ncclResult_t add_call(struct call call, ncclDataType_t type, ncclComm_t comm,
                             cudaStream_t stream) {
  if (!group.open || comm->state != IDLE || type != ncclUint8 || call.peer == comm->rank ||
      call.bytes == 0)
    double_misused("a call is outside a group, or comes before the last group has ended");
  if (!double_is_on_device(call.data, call.bytes))
    double_misused("a buffer is not within device memory");
  if (comm->groups > 0 && comm->groups_with[call.peer] == 0)
    double_misused("a peer was not connected at the start");
  comm->call_count = group.comm ? comm->call_count : 0;
  comm->calls[comm->call_count++] = call;
  group.comm = comm;
  double_take_stream(stream, is_done, comm);
  return ncclSuccess;
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return add_call((struct call){(void *)sendbuff, count, peer, true}, datatype, comm, stream);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return add_call((struct call){recvbuff, count, peer, false}, datatype, comm, stream);
}

ncclResult_t ncclGroupEnd(void) {
  struct ncclComm *comm = group.comm;
  if (!comm)
    double_misused("a group is empty");
  group.open = false;
  comm->state = LAUNCHING;
  if (++comm->groups == FAULTY_GROUP) {
    comm->error = double_is_due("error") ? ncclRemoteError : ncclSuccess;
    comm->stalled = double_is_due("stall");
  }
  return ncclInProgress;
}
