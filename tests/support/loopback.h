/* A transport for tests, which runs all of a job's processes as threads of one real process.
 *
 * A seed decides which process runs when, how long each message takes, whether a send completes
 * before its receive is posted, and when each survivor learns of a death. The same seed gives the
 * same run. Deaths behave as under Open MPI 5: without spares the launcher ends the job, and with
 * spares every survivor's requests fail until it has regrouped.
 *
 * A "call" is one that starts a send, a receive or a collective, or that regroups. Each process
 * counts its own from 1. Heartbeats and polls do not count, since they depend on timing. */
#pragma once

#include "comm/transport/transport.h"

enum loopback_fault_kind { LOOPBACK_KILL, LOOPBACK_FLIP_ONE_BIT, LOOPBACK_FLIP_TWO_BITS };

/* A fault that strikes a process just before one of its calls. A flip strikes a word, drawn from
 * the seed, of the regions that the process has listed in the job's folder. */
struct loopback_fault {
  enum loopback_fault_kind kind;
  int process; /* its rank at the start of the job */
  uint64_t call;
};

struct loopback_job {
  int processes;
  uint64_t seed;
  const char *folder; /* the output folder of a training job */
  const struct loopback_fault *faults;
  size_t fault_count;

  /* What each process runs. It returns the exit code. */
  int (*main)(void *context, const struct transport *transport);

  /* Optional, and called before each call. */
  void (*on_call)(void *context, int process, uint64_t call);

  /* Optional, and called as a process joins a collective, with what it gives and will get back. */
  void (*on_collective)(void *context, int process, uint64_t sent_bytes, uint64_t received_bytes);

  /* Optional, for breaking a job on purpose. It may change a message, or return false to lose it.
   */
  bool (*tamper)(int tag, uint8_t *data, size_t bytes);
  void *context;
};

enum loopback_ending {
  LOOPBACK_CRASHED, /* by a signal, a sanitizer, a misuse of the transport, or an endless loop */
  LOOPBACK_EXITED,  /* every surviving process returned from main */
  LOOPBACK_ABORTED, /* a process aborted the job */
  LOOPBACK_KILLED,  /* a process died in a job without spares */
  LOOPBACK_DEADLOCKED,
};
extern const char *const loopback_ending_names[];

struct loopback_outcome {
  enum loopback_ending ending;
  int code;             /* the abort's, or else the highest that a process returned */
  size_t faults_struck; /* a fault misses if its process makes too few calls */
  char flipped[32];     /* the name of the region that the last flip struck */
  uint64_t trace_hash;  /* of every call and its time, to show that a run is repeatable */
};

/* Where a job's standard output and standard error go, in the current folder. */
#define LOOPBACK_LOG "loopback.log"

/* Runs a job in a child process, which takes with it whatever killed processes had open. So the
 * job's callbacks can report back only through files, or memory from loopback_shared_memory(). */
struct loopback_outcome loopback_run(const struct loopback_job *job);

/* Zeroed memory that jobs share with the test. Free it with munmap(). */
void *loopback_shared_memory(size_t bytes);
