/* Hashes of the inputs and the output of each operation in one run of the passes.
 *
 * Two ranks that run the same samples make the same operations. Where the inputs agree and the
 * outputs do not, one of those two ranks has computed wrongly. A rank that was only sent wrong
 * values is not implicated, since its inputs differ too. */
#pragma once

#include "comm/comm.h"
#include "workload/compute/arithmetic.h"

struct logged_operation {
  uint64_t inputs, output;
};

/* Start from zeroes. Logs exist only while an alarm is being traced, so they are on the heap. */
struct operation_log {
  struct logged_operation *list;
  size_t count;
};

uint64_t matrix_hash(const struct matrix *matrix);

/* Call these just before and just after an operation is computed. */
void operation_log_begin(struct operation_log *log, const struct operation *operation);
void operation_log_end(struct operation_log *log, const struct operation *operation);

void operation_log_clear(struct operation_log *log);

/* Whether some operation had the same inputs in both logs, and different outputs. */
bool operation_logs_conflict(const struct operation_log *a, const struct operation_log *b);

/* Whether they differ at all. If they do not also conflict, some operand came from elsewhere with
 * another value: from corrupt memory, a corrupt message, or a rank that computed wrongly. */
bool operation_logs_differ(const struct operation_log *a, const struct operation_log *b);

/* Sends a log to rank `to`, and puts the one from rank `from` in its place. */
void operation_log_exchange(struct operation_log *log, struct comm *comm, int to, int from);
