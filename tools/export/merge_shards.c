#include "tools/export/merge_shards.h"

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/heap.h"
#include "base/stop_signal.h"
#include "fault/checkpoint/checkpoint_store.h"
#include "fault/checkpoint/shard_reader.h"
#include "workload/model/safetensors_header.h"

enum { PIECE_VALUES = SHARD_PIECE_BYTES / sizeof(float) };

struct merge {
  const struct saved_model *saved;
  struct merge_report *report;
  const char *file;
  int fd;
  uint64_t data_start;
  struct placed_tensor {
    uint64_t offset;  /* in bytes from `data_start` */
    uint64_t written; /* values */
  } * placed;         /* by tensor of the whole model */
};

/* One rank's slice of one tensor, as it is copied from one shard. */
struct slice_copy {
  struct merge *merge;
  struct shard_reader *reader;
  struct slice_index index;
  const struct tensor *slice, *whole;
  struct placed_tensor *placed;
};

/* As `transformers` does, it stores a tied head only as the embedding. */
static bool write_header(struct merge *merge, struct error *error) {
  const struct model *model = &merge->saved->model;
  struct safetensors_header header = safetensors_header_begin();
  for (uint64_t i = 0; i < model->tensor_count; i++) {
    const struct tensor *tensor = &model->tensors[i];
    if (tensor->alias)
      continue;
    merge->placed[i].offset = header.data_bytes;
    safetensors_header_add(&header, tensor->name, "F32", safetensors_shape(tensor),
                           tensor_elements(tensor) * sizeof(float));
    merge->report->tensors++;
  }
  char *text = safetensors_header_finish(&header, &merge->data_start);
  merge->report->file_bytes = merge->data_start + header.data_bytes;
  bool ok = file_write(merge->fd, merge->file, text, merge->data_start, error);
  free(text);
  return ok;
}

static void count_value(struct value_count *count, const struct tensor *tensor) {
  if (count->values++ == 0)
    count->example = tensor;
}

static uint64_t file_offset(const struct slice_copy *copy, uint64_t index) {
  return copy->merge->data_start + copy->placed->offset + index * sizeof(float);
}

static bool write_piece(const struct slice_copy *copy, struct slice_run piece, const float *values,
                        struct error *error) {
  struct merge *merge = copy->merge;
  for (uint64_t i = 0; i < piece.count; i++)
    if (!isfinite(values[i]))
      count_value(&merge->report->nonfinite, copy->whole);
  copy->placed->written += piece.count;
  if (lseek(merge->fd, (off_t)file_offset(copy, piece.first), SEEK_SET) < 0)
    return fail_write(error, merge->file);
  return file_write(merge->fd, merge->file, values, piece.count * sizeof(float), error);
}

static bool compare_piece(const struct slice_copy *copy, struct slice_run piece,
                          const float *values, struct error *error) {
  struct merge *merge = copy->merge;
  float written[PIECE_VALUES];
  if (!file_read_at(merge->fd, merge->file, file_offset(copy, piece.first), written,
                    piece.count * sizeof(float), error))
    return false;
  for (uint64_t i = 0; i < piece.count; i++)
    if (values[i] != written[i] && !(isnan(values[i]) && isnan(written[i])))
      count_value(&merge->report->differing, copy->whole);
  return true;
}

static bool copy_run(void *context, struct shard_run run, struct error *error) {
  const struct slice_copy *copy = context;
  bool is_cut = tensor_elements(copy->slice) != tensor_elements(copy->whole);
  bool is_later_copy = !is_cut && copy->index.tensor > 0;
  float values[PIECE_VALUES];
  if (run.indices.end > tensor_elements(copy->slice))
    return shard_reader_fail_header(copy->reader, error);
  for (uint64_t at = run.indices.first; at < run.indices.end;) {
    if (stop_signal_received()) {
      error_set(error, CODE_STOPPED, "stopped by a signal; nothing was exported");
      return false;
    }
    struct slice_run piece = slice_run_at(&copy->merge->saved->slice, copy->slice, copy->index, at);
    piece.count = min_u64(piece.count, min_u64(PIECE_VALUES, run.indices.end - at));
    if (!shard_reader_read(copy->reader, run, at, piece.count, values, error))
      return false;
    at += piece.count;
    if (piece.is_padding)
      continue;
    bool ok = is_later_copy ? compare_piece(copy, piece, values, error)
                            : write_piece(copy, piece, values, error);
    if (!ok)
      return false;
  }
  return true;
}

/* Copies whatever the shard has of one rank's slice of the model. */
static bool copy_shard(struct merge *merge, size_t shard, struct slice_index index,
                       struct error *error) {
  const struct saved_model *saved = merge->saved;
  struct shard_load totals = {0};
  struct shard_reader reader = {.name = checkpoint_store_shard(saved->checkpoint.text, shard),
                                .summary = checkpoint_store_summary(saved->manifest, shard),
                                .load = &totals};
  bool ok = shard_reader_open(&reader, error);
  for (uint64_t i = 0; ok && i < saved->slice.tensor_count; i++) {
    const struct tensor *slice = &saved->slice.tensors[i];
    const struct tensor *whole = slice_whole_tensor(&saved->slice, slice, index);
    struct slice_copy copy = {.merge = merge,
                              .reader = &reader,
                              .index = index,
                              .slice = slice,
                              .whole = whole,
                              .placed = &merge->placed[whole - saved->model.tensors]};
    struct stored_name name = slice_stored_name(&saved->slice, slice, index);
    if (!slice->alias)
      ok = shard_reader_each_run(&reader, shard_prefixes[0], name.text, copy_run, &copy, error);
  }
  shard_reader_close(&reader);
  return ok;
}

/* The first rank's slice is copied from all shards before the others are compared with it. */
static bool copy_shards(struct merge *merge, struct error *error) {
  size_t shards = json_array_size(json_at(merge->saved->manifest, "shards"));
  for (int rank = 0; rank < merge->saved->tensor_ranks; rank++)
    for (size_t shard = 0; shard < shards; shard++)
      if (!copy_shard(merge, shard, (struct slice_index){.tensor = rank}, error))
        return false;
  return true;
}

static bool check_complete(const struct merge *merge, struct error *error) {
  const struct model *model = &merge->saved->model;
  for (uint64_t i = 0; i < model->tensor_count; i++) {
    const struct tensor *tensor = &model->tensors[i];
    if (!tensor->alias && merge->placed[i].written != tensor_elements(tensor))
      return fail_damaged(error, "%s does not hold each value of %s once",
                          merge->saved->checkpoint.text, tensor->name);
  }
  return true;
}

bool merge_shards(const struct saved_model *saved, const char *file, struct merge_report *report,
                  struct error *error) {
  *report = (struct merge_report){0};
  struct merge merge = {.saved = saved, .report = report, .file = file};
  merge.fd = open(file, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (merge.fd < 0)
    return fail_write(error, file);
  merge.placed = heap_calloc(saved->model.tensor_count, sizeof *merge.placed);
  bool ok =
      write_header(&merge, error) && copy_shards(&merge, error) && check_complete(&merge, error);
  if (ok && fdatasync(merge.fd) != 0)
    ok = fail_write(error, file);
  if (close(merge.fd) != 0 && ok)
    ok = fail_write(error, file);
  free(merge.placed);
  return ok;
}
