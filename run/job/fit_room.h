/* What a job's ranks need on each host, beside what the host has. */
#ifndef RUN_JOB_FIT_ROOM_H
#define RUN_JOB_FIT_ROOM_H

#include "base/numbers.h"
#include "run/job/job.h"

/* What a rank needs beside its plan: the program, MPI, and OpenBLAS's buffers. */
#define RUNTIME_BYTES (48 * MIB)

/* The host that is furthest over its limit, or nearest to it. */
struct tightest {
  int host;
  uint64_t need_bytes, limit_bytes;
  bool of_gpus;
};

/* `amount` is what the job may use on each host: so many bytes, or a share of what is available. */
struct tightest fit_find_tightest(const struct job *job, struct amount amount);

/* Whether every host has the memory for its ranks. */
bool fit_has_room(const struct job *job);

#endif
