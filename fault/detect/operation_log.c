#include "fault/detect/operation_log.h"

#include <stdlib.h>

#include "base/heap.h"
#include "base/random.h"

uint64_t matrix_hash(const struct matrix *matrix) {
  uint64_t hash = 0;
  for (uint64_t row = 0; row < matrix->rows; row++)
    hash = random_at(
        hash, hash_bytes(matrix->data + row * matrix->stride, matrix->columns * sizeof(float)));
  return hash;
}

void operation_log_begin(struct operation_log *log, const struct operation *operation) {
  struct logged_operation logged = {0};
  if (operation->output_use == OUTPUT_READ)
    logged.inputs = matrix_hash(&operation->output);
  for (int i = 0; i < OPERATION_MAX_INPUTS; i++)
    logged.inputs = random_at(logged.inputs, matrix_hash(&operation->inputs[i]));
  ARRAY_APPEND(log->list, log->count, logged);
}

void operation_log_end(struct operation_log *log, const struct operation *operation) {
  log->list[log->count - 1].output = matrix_hash(&operation->output);
}

void operation_log_clear(struct operation_log *log) {
  free(log->list);
  *log = (struct operation_log){0};
}

bool operation_logs_conflict(const struct operation_log *a, const struct operation_log *b) {
  for (size_t i = 0; i < a->count && i < b->count; i++)
    if (a->list[i].inputs == b->list[i].inputs && a->list[i].output != b->list[i].output)
      return true;
  return false;
}

bool operation_logs_differ(const struct operation_log *a, const struct operation_log *b) {
  for (size_t i = 0; i < a->count && i < b->count; i++)
    if (a->list[i].inputs != b->list[i].inputs || a->list[i].output != b->list[i].output)
      return true;
  return a->count != b->count;
}

static void send_and_receive(struct comm *comm, const void *sent, uint64_t sent_bytes, int to,
                             void *received, uint64_t received_bytes, int from) {
  struct request sending = {0};
  struct request receiving = {0};
  comm_receive_bytes(comm, &receiving, received, received_bytes, from, TAG_RECORDS);
  comm_send_bytes(comm, &sending, sent, sent_bytes, to, TAG_RECORDS);
  comm_wait(comm, &receiving);
  comm_wait(comm, &sending);
}

void operation_log_exchange(struct operation_log *log, struct comm *comm, int to, int from) {
  struct operation_log theirs = {0};
  send_and_receive(comm, &log->count, sizeof log->count, to, &theirs.count, sizeof theirs.count,
                   from);
  if (!comm_ok(comm))
    return;
  theirs.list = heap_calloc(theirs.count, sizeof *theirs.list);
  send_and_receive(comm, log->list, log->count * sizeof *log->list, to, theirs.list,
                   theirs.count * sizeof *theirs.list, from);
  operation_log_clear(log);
  *log = theirs;
}
