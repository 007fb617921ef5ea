#include "fault/checkpoint/checkpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/floats.h"
#include "base/numbers.h"
#include "base/units.h"

#define SMALL_WINDOW_BYTES (2 * MIB)

/* Synced at a time, which bounds the page cache that is dirtied, and shows that the disk is alive.
 */
#define SLICE_BYTES (64 * MIB)

/* What a checkpoint must leave free, so that the run's logs can still grow. */
#define SPARED_BYTES (MIB)

uint64_t checkpoint_window_bytes(uint64_t saved_bytes, bool whole) {
  return min_u64(saved_bytes, whole ? UINT64_MAX : SMALL_WINDOW_BYTES) + SHARD_PIECE_BYTES;
}

bool checkpoint_open(struct checkpoint *checkpoint, const struct checkpoint_options *options,
                     struct error *error) {
  *checkpoint = (struct checkpoint){.options = *options};
  int status = uv_loop_init(&checkpoint->loop);
  checkpoint->opened = status == 0;
  checkpoint->work.data = checkpoint;
  return (status == 0 ||
          fail_system(error, "cannot start writing checkpoints: %s", uv_strerror(status))) &&
         shard_image_open(&checkpoint->image, options->state, error);
}

bool checkpoint_is_busy(struct checkpoint *checkpoint) {
  if (checkpoint->busy)
    uv_run(&checkpoint->loop, UV_RUN_NOWAIT);
  uint64_t progress_ns = checkpoint->progress_ns;
  if (checkpoint->busy && comm_ok(checkpoint->options.comm) &&
      clock_now_ns() - progress_ns > checkpoint->options.patience_ns)
    error_set(&checkpoint->options.comm->error, CODE_SYSTEM,
              "the disk of %s has taken nothing from rank %d for %s", checkpoint->draft.text,
              checkpoint->options.comm->rank,
              show_seconds(clock_seconds(checkpoint->options.patience_ns)).text);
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
  shard_image_close(&checkpoint->image);
  json_decref(checkpoint->document);
  *checkpoint = (struct checkpoint){0};
  return true;
}

static void on_done(uv_work_t *work, int status) {
  (void)status;
  ((struct checkpoint *)work->data)->busy = false;
}

/* Until it is done, the thread alone touches the window, the image, the document and the error. */
static void start_thread(struct checkpoint *checkpoint, uv_work_cb work) {
  checkpoint->progress_ns = clock_now_ns();
  checkpoint->busy = uv_queue_work(&checkpoint->loop, &checkpoint->work, work, on_done) == 0;
}

/* Once synced, pages are dropped from the cache, where they would only crowd the host and make a
 * load look faster than the disk. */
static bool sync_file(struct checkpoint *checkpoint, int fd, const char *name) {
  bool ok = fdatasync(fd) == 0 || fail_write(&checkpoint->error, name);
  posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
  checkpoint->progress_ns = clock_now_ns();
  return ok;
}

static bool write_values(struct checkpoint *checkpoint, int fd, const char *name) {
  uint64_t before = checkpoint->image.packed_bytes - checkpoint->filled_bytes;
  bool ok = true;
  for (uint64_t at = 0, bytes = 0; ok && at < checkpoint->filled_bytes; at += bytes) {
    bytes = min_u64(checkpoint->filled_bytes - at, SLICE_BYTES - (before + at) % SLICE_BYTES);
    ok = file_write(fd, name, checkpoint->options.window + at, bytes, &checkpoint->error) &&
         ((before + at + bytes) % SLICE_BYTES != 0 || sync_file(checkpoint, fd, name));
  }
  return ok;
}

static bool finish_file(struct checkpoint *checkpoint, int fd, const char *name) {
  struct shard_image *image = &checkpoint->image;
  image->summary.checksum = shard_checksum(&image->summary, image->header, image->tables);
  for (size_t i = 0; i < checkpoint->log_count; i++)
    fdatasync(checkpoint->logs[i]);
  return file_write(fd, name, image->tables, image->summary.tables_bytes, &checkpoint->error) &&
         sync_file(checkpoint, fd, name);
}

static void write_window(uv_work_t *work) {
  struct checkpoint *checkpoint = work->data;
  uint64_t start_ns = clock_now_ns();
  const struct shard_image *image = &checkpoint->image;
  struct error *error = &checkpoint->error;
  struct path file = checkpoint_store_shard(checkpoint->draft.text, (size_t)checkpoint->shard);
  bool first = image->packed_bytes == checkpoint->filled_bytes;
  bool last = image->packed_bytes == image->summary.values_bytes;
  /* This is checked here, and not in the snapshot, where it would lengthen the stall. */
  bool holds_floats = !model_is_embedding(image->state->model);
  if (holds_floats &&
      !floats_are_finite(checkpoint->options.window, checkpoint->filled_bytes / sizeof(float)))
    checkpoint->nonfinite = true;
  int fd = open(file.text, O_WRONLY | O_CLOEXEC | (first ? O_CREAT | O_TRUNC : O_APPEND), 0666);
  bool ok =
      (fd >= 0 || fail_write(error, file.text)) &&
      (!first || file_write(fd, file.text, image->header, image->summary.header_bytes, error)) &&
      write_values(checkpoint, fd, file.text) && (!last || finish_file(checkpoint, fd, file.text));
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
  bool ok = checkpoint_store_publish(store, checkpoint->draft.text, checkpoint->document,
                                     &checkpoint->error);
  checkpoint->thread_ns += clock_now_ns() - start_ns;
  if (ok)
    checkpoint_store_tidy(store, checkpoint->options.keep);
}

static bool make_draft(const struct checkpoint *checkpoint, struct error *error) {
  struct statvfs disk;
  const char *store = checkpoint->options.store.text;
  if (!folder_make(checkpoint->draft.text, error))
    return false;
  uint64_t free_bytes =
      statvfs(store, &disk) == 0 && disk.f_blocks > 0 ? disk.f_bavail * disk.f_frsize : UINT64_MAX;
  return free_bytes >= checkpoint->total_bytes + SPARED_BYTES ||
         fail_system(error, "the disk of %s is full: it has %s free, and a checkpoint needs %s",
                     store, show_size(free_bytes).text,
                     show_size(checkpoint->total_bytes + SPARED_BYTES).text);
}

/* Spreads a failure, and clears up after it. */
static bool agree(struct checkpoint *checkpoint, struct error *error) {
  struct comm *comm = checkpoint->options.comm;
  if (!comm_ok(comm)) /* the thread may still be running */
    return comm_agree(comm, false, error);
  *error = checkpoint->error;
  if (comm_agree(comm, error->code == CODE_OK, error))
    return true;
  if (comm->rank == 0 && comm_ok(comm))
    checkpoint_store_remove_draft(checkpoint->draft.text);
  checkpoint->stage = CHECKPOINT_IDLE;
  return false;
}

bool checkpoint_begin(struct checkpoint *checkpoint, uint64_t step, uint64_t epoch, int shard,
                      struct error *error) {
  const struct shard_summary *summary = &checkpoint->image.summary;
  struct comm *comm = checkpoint->options.comm;
  checkpoint_await(checkpoint);
  if (checkpoint->busy)
    return agree(checkpoint, error);
  checkpoint->step = step;
  checkpoint->thread_ns = 0;
  checkpoint->shard = shard;
  checkpoint->draft = checkpoint_store_draft(checkpoint->options.store.text, step, epoch);
  checkpoint->error.code = CODE_OK;
  checkpoint->total_bytes =
      shard < 0 ? 0 : summary->header_bytes + summary->values_bytes + summary->tables_bytes;
  if (comm_allreduce(comm, &checkpoint->total_bytes, 1, REDUCE_SUM) && comm->rank == 0)
    make_draft(checkpoint, &checkpoint->error);
  return agree(checkpoint, error);
}

void checkpoint_snapshot(struct checkpoint *checkpoint) {
  struct shard_image *image = &checkpoint->image;
  shard_image_rewind(image);
  checkpoint->nonfinite = false;
  while (checkpoint->shard >= 0 && comm_ok(checkpoint->options.comm) &&
         checkpoint->error.code == CODE_OK) {
    checkpoint->filled_bytes =
        shard_image_pack(image, checkpoint->options.window, checkpoint->options.window_bytes);
    if (image->packed_bytes == image->summary.values_bytes ||
        image->state->memory->damage.count > 0)
      return;
    start_thread(checkpoint, write_window);
    checkpoint_await(checkpoint);
  }
}

void checkpoint_write(struct checkpoint *checkpoint, json_t *sections,
                      const struct json_log *const *logs, size_t log_count) {
  json_decref(checkpoint->document);
  checkpoint->document = sections;
  checkpoint->log_count = 0;
  for (size_t i = 0; i < min_u64(log_count, CHECKPOINT_MAX_LOGS); i++)
    if (logs[i]->opened)
      checkpoint->logs[checkpoint->log_count++] = logs[i]->fd;
  checkpoint->stage = CHECKPOINT_WRITING;
  if (checkpoint->shard >= 0 && checkpoint->error.code == CODE_OK)
    start_thread(checkpoint, write_window);
}

static void start_publishing(struct checkpoint *checkpoint) {
  struct comm *comm = checkpoint->options.comm;
  struct shard_summary mine =
      checkpoint->shard >= 0 ? checkpoint->image.summary : (struct shard_summary){0};
  struct shard_summary *all = calloc((size_t)comm->ranks, sizeof *all);
  size_t count = 0;
  uint64_t any_nonfinite = checkpoint->shard >= 0 && checkpoint->nonfinite;
  comm_allreduce(comm, &any_nonfinite, 1, REDUCE_MAX);
  checkpoint->nonfinite = any_nonfinite;
  checkpoint->stage = CHECKPOINT_PUBLISHING;
  if (!all)
    error_set(&comm->error, CODE_SYSTEM, "out of memory");
  if (all && comm_gather(comm, &mine, all, sizeof mine) && comm->rank == 0) {
    for (int rank = 0; rank < comm->ranks; rank++)
      if (all[rank].header_bytes > 0)
        all[count++] = all[rank];
    json_t *sections = checkpoint->document;
    checkpoint->document =
        checkpoint_store_manifest(checkpoint->step, !checkpoint->nonfinite, all, count, sections);
    json_decref(sections);
    start_thread(checkpoint, publish);
  }
  free(all);
}

bool checkpoint_advance(struct checkpoint *checkpoint, struct error *error) {
  checkpoint_await(checkpoint);
  if (!agree(checkpoint, error))
    return false;
  if (checkpoint->stage == CHECKPOINT_WRITING)
    start_publishing(checkpoint);
  else
    checkpoint->stage = CHECKPOINT_IDLE;
  return true;
}

void checkpoint_drop(struct checkpoint *checkpoint) {
  checkpoint->stage = CHECKPOINT_IDLE;
}
