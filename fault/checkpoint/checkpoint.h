/* Writes checkpoints. Training stalls only for the snapshot, a verified copy of each rank's shard
 * into a window of memory. A thread of libuv's then writes and syncs it, and once all ranks'
 * threads have, rank 0's publishes the whole.
 *
 * A window that is smaller than the shard is written out each time that it fills, and the stall
 * lasts until the last. That serves a run whose only checkpoint is the one it stops with. */
#ifndef FAULT_CHECKPOINT_CHECKPOINT_H
#define FAULT_CHECKPOINT_CHECKPOINT_H

#include <uv.h>

#include "fault/checkpoint/checkpoint_store.h"

enum { CHECKPOINT_MAX_LOGS = 8 };

enum checkpoint_stage { CHECKPOINT_IDLE, CHECKPOINT_WRITING, CHECKPOINT_PUBLISHING };

struct checkpoint_options {
  struct path store;
  uint64_t keep;
  uint64_t patience_ns; /* with a disk that takes nothing; after that, communication is ended */
  struct comm *comm;    /* all ranks */
  struct state *state;
  uint8_t *window;
  uint64_t window_bytes;
};

struct checkpoint {
  struct checkpoint_options options;
  struct shard_image image;
  uv_loop_t loop;
  uv_work_t work;
  bool opened, busy;
  enum checkpoint_stage stage;
  uint64_t step;
  bool nonfinite; /* this shard holds a NaN or an infinity; once it is published, any shard does */
  struct path draft;
  int shard;             /* the file that this rank writes, or -1 */
  json_t *document;      /* on rank 0: the sections, and then the manifest */
  uint64_t filled_bytes; /* of the window */
  uint64_t total_bytes;  /* of all the files */
  uint64_t thread_ns;    /* that this rank's thread has spent on it */
  int logs[CHECKPOINT_MAX_LOGS];
  size_t log_count;
  _Atomic uint64_t progress_ns; /* when the thread last got something onto the disk */
  struct error error;
};

/* The window for a shard of this size: for all of it, or else a small one. */
uint64_t checkpoint_window_bytes(uint64_t saved_bytes, bool whole);

bool checkpoint_open(struct checkpoint *checkpoint, const struct checkpoint_options *options,
                     struct error *error);

/* False if its thread is stuck, in which case the window must stay mapped. */
bool checkpoint_close(struct checkpoint *checkpoint);

/* All ranks together, when it is idle. The ranks with a `shard` must hold the model once between
 * them.  */
bool checkpoint_begin(struct checkpoint *checkpoint, uint64_t step, uint64_t epoch, int shard,
                      struct error *error);

/* If it finds damage, take it again after the repair. */
void checkpoint_snapshot(struct checkpoint *checkpoint);

/* After a vote has found no damage. It takes `sections`, which matter on rank 0. The logs are
 * synced too, so that no crash leaves them behind the checkpoint; they must stay open meanwhile. */
void checkpoint_write(struct checkpoint *checkpoint, json_t *sections,
                      const struct json_log *const *logs, size_t log_count);

bool checkpoint_is_busy(struct checkpoint *checkpoint);

/* All ranks together. Waits for their threads and moves on a stage; back at idle, it is published.
 * After a failure it is idle too, and the draft is gone. */
bool checkpoint_advance(struct checkpoint *checkpoint, struct error *error);

/* Gives up the one in hand, without a word to other ranks. Its thread may run on for a while. */
void checkpoint_drop(struct checkpoint *checkpoint);

/* Waits for this rank's thread, with heartbeats going. */
void checkpoint_await(struct checkpoint *checkpoint);

#endif
