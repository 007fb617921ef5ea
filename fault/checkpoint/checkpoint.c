#include "fault/checkpoint/checkpoint.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/heap.h"
#include "base/invariant.h"
#include "base/numbers.h"
#include "base/units.h"

#define SMALL_WINDOW_BYTES (2 * MIB)

/* Syncing after each slice bounds the dirty page cache, and shows that the disk is alive. */
#define SLICE_BYTES (64 * MIB)

/* What a checkpoint must leave free, so that the run's logs can still grow. */
#define RESERVE_BYTES (MIB)

uint64_t checkpoint_window_bytes(uint64_t saved_bytes, bool whole) {
  return min_u64(saved_bytes, whole ? UINT64_MAX : SMALL_WINDOW_BYTES) + SHARD_PIECE_BYTES;
}

bool checkpoint_open(struct checkpoint *checkpoint, const struct checkpoint_options *options,
                     struct error *error) {
  *checkpoint = (struct checkpoint){.options = *options};
  int status = uv_loop_init(&checkpoint->loop);
  checkpoint->opened = status == 0;
  checkpoint->work.data = checkpoint;
  if (status != 0)
    return fail_system(error, "cannot start writing checkpoints: %s", uv_strerror(status));
  shard_writer_open(&checkpoint->writer, options->state);
  return true;
}

bool checkpoint_is_busy(struct checkpoint *checkpoint) {
  struct comm *comm = checkpoint->options.comm;
  uint64_t limit_ns = checkpoint->options.disk_timeout_ns;
  if (checkpoint->busy)
    uv_run(&checkpoint->loop, UV_RUN_NOWAIT);
  uint64_t progress_ns = checkpoint->progress_ns; /* before the clock is read, or it may be later */
  if (checkpoint->busy && comm_ok(comm) && clock_now_ns() - progress_ns > limit_ns)
    error_set(&comm->error, CODE_SYSTEM, "the disk of %s has taken nothing from rank %d for %s",
              checkpoint->staging.text, comm->rank, show_seconds(clock_seconds(limit_ns)).text);
  return checkpoint->busy;
}

void checkpoint_await(struct checkpoint *checkpoint) {
  struct comm *comm = checkpoint->options.comm;
  for (uint64_t start_ns = clock_now_ns(); checkpoint_is_busy(checkpoint) && comm_ok(comm);) {
    comm_poll(comm);
    clock_back_off(clock_now_ns() - start_ns);
  }
}

bool checkpoint_close(struct checkpoint *checkpoint) {
  if (!checkpoint->opened)
    return true;
  checkpoint_await(checkpoint);
  if (checkpoint->busy)
    return false;
  uv_loop_close(&checkpoint->loop);
  shard_writer_close(&checkpoint->writer);
  json_decref(checkpoint->document);
  *checkpoint = (struct checkpoint){0};
  return true;
}

static void on_done(uv_work_t *work, int status) {
  (void)status;
  ((struct checkpoint *)work->data)->busy = false;
}

/* While `busy`, only the thread may touch the window, the writer, the document and the error. */
static void start_thread(struct checkpoint *checkpoint, uv_work_cb work) {
  INVARIANT(!checkpoint->busy);
  checkpoint->progress_ns = clock_now_ns();
  checkpoint->busy = true;
  int status = uv_queue_work(&checkpoint->loop, &checkpoint->work, work, on_done);
  INVARIANT(status == 0);
}

/* Once synced, pages are dropped from the cache, where they would only crowd the host and make a
 * load look faster than the disk. */
static bool sync_file(struct checkpoint *checkpoint, int fd, const char *name) {
  bool ok = fdatasync(fd) == 0 || fail_write(&checkpoint->error, name);
  posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
  checkpoint->progress_ns = clock_now_ns();
  return ok;
}

/* Appends the window to the shard file, after the header if the file is new, and before the tables
 * if no values are left. */
static bool append_window(struct checkpoint *checkpoint, int fd, const char *name,
                          uint64_t written) {
  struct shard_writer *writer = &checkpoint->writer;
  struct shard_summary *summary = &writer->summary;
  struct error *error = &checkpoint->error;
  if (written == 0 && !file_write(fd, name, writer->header, summary->header_bytes, error))
    return false;
  for (const uint8_t *values = checkpoint->options.window; written < writer->packed_bytes;) {
    uint64_t bytes = min_u64(writer->packed_bytes - written, SLICE_BYTES - written % SLICE_BYTES);
    if (!file_write(fd, name, values, bytes, error))
      return false;
    values += bytes;
    written += bytes;
    if (written % SLICE_BYTES == 0 && !sync_file(checkpoint, fd, name))
      return false;
  }
  if (written < summary->values_bytes)
    return true;
  summary->checksum = shard_checksum(summary, writer->header, writer->tables);
  for (size_t i = 0; i < checkpoint->log_count; i++)
    fdatasync(checkpoint->logs[i]);
  return file_write(fd, name, writer->tables, summary->tables_bytes, error) &&
         sync_file(checkpoint, fd, name);
}

static void write_window(uv_work_t *work) {
  struct checkpoint *checkpoint = work->data;
  uint64_t start_ns = clock_now_ns();
  struct error *error = &checkpoint->error;
  struct path file = checkpoint_store_shard(checkpoint->staging.text, (size_t)checkpoint->shard);
  uint64_t written = checkpoint->writer.packed_bytes - checkpoint->filled_bytes;
  /* This is checked here, and not in the snapshot, where it would lengthen the stall. */
  bool holds_floats = !model_is_embedding(checkpoint->options.state->model);
  if (holds_floats &&
      !floats_are_finite(checkpoint->options.window, checkpoint->filled_bytes / sizeof(float)))
    checkpoint->nonfinite = true;
  int fd = open(file.text, O_WRONLY | O_CLOEXEC | (written ? O_APPEND : O_CREAT | O_TRUNC), 0666);
  bool ok =
      fd >= 0 ? append_window(checkpoint, fd, file.text, written) : fail_write(error, file.text);
  if (fd >= 0 && close(fd) != 0 && ok)
    ok = fail_write(error, file.text);
  if (!ok) /* at once, since the logs may need the room */
    unlink(file.text);
  checkpoint->thread_ns += clock_now_ns() - start_ns;
}

static void publish(uv_work_t *work) {
  struct checkpoint *checkpoint = work->data;
  uint64_t start_ns = clock_now_ns();
  const char *store = checkpoint->options.store.text;
  bool ok = checkpoint_store_publish(store, checkpoint->staging.text, checkpoint->document,
                                     &checkpoint->error);
  checkpoint->thread_ns += clock_now_ns() - start_ns;
  if (ok)
    checkpoint_store_prune(store, checkpoint->options.keep);
}

static bool make_staging_folder(const struct checkpoint *checkpoint, struct error *error) {
  struct statvfs disk;
  const char *store = checkpoint->options.store.text;
  if (!folder_make(checkpoint->staging.text, error))
    return false;
  if (statvfs(store, &disk) != 0 || disk.f_blocks == 0) /* the free space is unknown */
    return true;
  uint64_t free_bytes = disk.f_bavail * disk.f_frsize;
  uint64_t needed_bytes = checkpoint->total_bytes + RESERVE_BYTES;
  return free_bytes >= needed_bytes ||
         fail_system(error, "the disk of %s is full: it has %s free, and a checkpoint needs %s",
                     store, show_size(free_bytes).text, show_size(needed_bytes).text);
}

/* Collective: every rank must call it. If any rank has failed, it abandons the checkpoint. */
static bool agree_on_success(struct checkpoint *checkpoint, struct error *error) {
  struct comm *comm = checkpoint->options.comm;
  struct error ignored;
  if (!comm_ok(comm)) /* the thread may still be running, so its error must not be read */
    return comm_agree(comm, false, error);
  *error = checkpoint->error;
  if (comm_agree(comm, error->code == CODE_OK, error))
    return true;
  if (comm->rank == 0 && comm_ok(comm))
    folder_remove_tree(checkpoint->staging.text, &ignored);
  checkpoint->stage = CHECKPOINT_IDLE;
  return false;
}

bool checkpoint_begin(struct checkpoint *checkpoint, uint64_t step, uint64_t epoch, int shard,
                      struct error *error) {
  const struct shard_summary *summary = &checkpoint->writer.summary;
  struct comm *comm = checkpoint->options.comm;
  checkpoint_await(checkpoint);
  if (checkpoint->busy)
    return agree_on_success(checkpoint, error);
  checkpoint->step = step;
  checkpoint->thread_ns = 0;
  checkpoint->shard = shard;
  checkpoint->staging = checkpoint_store_staging(checkpoint->options.store.text, step, epoch);
  checkpoint->error.code = CODE_OK;
  checkpoint->total_bytes =
      shard < 0 ? 0 : summary->header_bytes + summary->values_bytes + summary->tables_bytes;
  comm_allreduce(comm, &checkpoint->total_bytes, 1, REDUCE_SUM);
  if (comm->rank == 0 && comm_ok(comm))
    make_staging_folder(checkpoint, &checkpoint->error);
  return agree_on_success(checkpoint, error);
}

void checkpoint_snapshot(struct checkpoint *checkpoint) {
  struct shard_writer *writer = &checkpoint->writer;
  shard_writer_rewind(writer);
  checkpoint->nonfinite = false;
  while (checkpoint->shard >= 0 && comm_ok(checkpoint->options.comm) &&
         checkpoint->error.code == CODE_OK) {
    checkpoint->filled_bytes =
        shard_writer_pack(writer, checkpoint->options.window, checkpoint->options.window_bytes);
    if (writer->packed_bytes == writer->summary.values_bytes ||
        writer->state->memory->damage.count > 0)
      return;
    start_thread(checkpoint, write_window);
    checkpoint_await(checkpoint);
  }
}

void checkpoint_write(struct checkpoint *checkpoint, json_t *sections,
                      const struct json_log *const *logs, size_t log_count) {
  INVARIANT(log_count <= CHECKPOINT_MAX_LOGS);
  json_decref(checkpoint->document);
  checkpoint->document = sections;
  checkpoint->log_count = 0;
  for (size_t i = 0; i < log_count; i++)
    if (logs[i]->opened)
      checkpoint->logs[checkpoint->log_count++] = logs[i]->fd;
  checkpoint->stage = CHECKPOINT_WRITING;
  if (checkpoint->shard >= 0 && checkpoint->error.code == CODE_OK)
    start_thread(checkpoint, write_window);
}

/* Collective: every rank must call it. */
static void start_publishing(struct checkpoint *checkpoint) {
  struct comm *comm = checkpoint->options.comm;
  bool wrote = checkpoint->shard >= 0;
  uint64_t any_nonfinite = wrote && checkpoint->nonfinite;
  comm_allreduce(comm, &any_nonfinite, 1, REDUCE_MAX);
  checkpoint->nonfinite = any_nonfinite;
  checkpoint->stage = CHECKPOINT_PUBLISHING;
  struct shard_summary mine = wrote ? checkpoint->writer.summary : (struct shard_summary){0};
  struct shard_summary *all = heap_calloc((size_t)comm->ranks, sizeof *all);
  comm_gather(comm, &mine, all, sizeof mine);
  if (comm->rank == 0 && comm_ok(comm)) {
    checkpoint->document = checkpoint_store_manifest(checkpoint->step, !checkpoint->nonfinite, all,
                                                     (size_t)comm->ranks, checkpoint->document);
    start_thread(checkpoint, publish);
  }
  free(all);
}

bool checkpoint_advance(struct checkpoint *checkpoint, struct error *error) {
  checkpoint_await(checkpoint);
  if (!agree_on_success(checkpoint, error))
    return false;
  if (checkpoint->stage == CHECKPOINT_WRITING) {
    start_publishing(checkpoint);
    return true;
  }
  json_decref(checkpoint->document);
  checkpoint->document = NULL;
  checkpoint->stage = CHECKPOINT_IDLE;
  return true;
}

void checkpoint_drop(struct checkpoint *checkpoint) {
  checkpoint->stage = CHECKPOINT_IDLE;
}
