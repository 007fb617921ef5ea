/* Writes checkpoints in the background. Training stalls only for the snapshot, which is a verified
 * copy of each rank's shard into a buffer called the window. On each rank a libuv thread then
 * writes and syncs the window. When all ranks have done so, rank 0 publishes the checkpoint.
 *
 * A window that is smaller than the shard is written out each time it fills, and the stall lasts
 * until the last fill. That suits a run whose only checkpoint is the one that it stops with.
 *
 * The calls are checkpoint_begin(), checkpoint_snapshot(), checkpoint_write(), and then
 * checkpoint_advance() until the stage is CHECKPOINT_IDLE. */
#pragma once

#include <uv.h>

#include "fault/checkpoint/checkpoint_store.h"

enum { CHECKPOINT_MAX_LOGS = 8 };

enum checkpoint_stage { CHECKPOINT_IDLE, CHECKPOINT_WRITING, CHECKPOINT_PUBLISHING };

struct checkpoint_options {
  struct path store; /* the folder of the run's checkpoints */
  uint64_t keep;
  uint64_t disk_timeout_ns; /* a disk that is stuck for this long ends communication */
  struct comm *comm;        /* all ranks */
  struct train_state *state;
  uint8_t *window;
  uint64_t window_bytes;
};

struct checkpoint {
  struct checkpoint_options options;
  struct shard_writer writer;
  uv_loop_t loop;
  uv_work_t work;
  bool opened;
  bool busy; /* the thread is at work */
  enum checkpoint_stage stage;
  uint64_t step;
  bool nonfinite;        /* this shard has a NaN or an infinity; after writing, any shard has */
  struct path staging;   /* the folder that is renamed to publish the checkpoint */
  int shard;             /* the number of the file that this rank writes, or -1 */
  json_t *document;      /* on rank 0: the caller's sections, and later the manifest */
  uint64_t filled_bytes; /* of the window */
  uint64_t total_bytes;  /* of all ranks' files */
  uint64_t thread_ns;    /* that this rank's thread has spent on the checkpoint */
  int logs[CHECKPOINT_MAX_LOGS];
  size_t log_count;
  _Atomic uint64_t progress_ns; /* when the thread last got something onto the disk */
  struct error error;
};

/* The size of the window for a shard of `saved_bytes`: room for all of it, or else a small one. */
uint64_t checkpoint_window_bytes(uint64_t saved_bytes, bool whole);

bool checkpoint_open(struct checkpoint *checkpoint, const struct checkpoint_options *options,
                     struct error *error);

/* Returns false if the thread is stuck, in which case the window must stay mapped. */
bool checkpoint_close(struct checkpoint *checkpoint);

/* Collective: every rank must call it, when no checkpoint is under way. `shard` is -1 on a rank
 * that writes no file. The other ranks must hold the model exactly once between them. */
bool checkpoint_begin(struct checkpoint *checkpoint, uint64_t step, uint64_t epoch, int shard,
                      struct error *error);

/* Copies the shard into the window. If that finds damage, call it again after the repair. */
void checkpoint_snapshot(struct checkpoint *checkpoint);

/* Starts writing the snapshot, once a vote has found no damage. It takes ownership of `sections`,
 * which rank 0 puts in the manifest. The logs are synced too, so that a crash cannot leave them
 * older than the checkpoint, and they must stay open until it is written. */
void checkpoint_write(struct checkpoint *checkpoint, json_t *sections,
                      const struct json_log *const *logs, size_t log_count);

/* Whether this rank's thread is still at work. */
bool checkpoint_is_busy(struct checkpoint *checkpoint);

/* Waits for this rank's thread, and keeps the heartbeats going meanwhile. */
void checkpoint_await(struct checkpoint *checkpoint);

/* Collective: every rank must call it. Waits for all threads, and moves to the next stage. Back at
 * CHECKPOINT_IDLE the checkpoint is published, or after a failure its files are removed. */
bool checkpoint_advance(struct checkpoint *checkpoint, struct error *error);

/* Abandons the current checkpoint without communicating. The thread may run on for a while. */
void checkpoint_drop(struct checkpoint *checkpoint);
