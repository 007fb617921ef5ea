/* Loads a rank's state from a shard file, which any layout of ranks may have written. */
#include <string.h>

#include "base/numbers.h"
#include "fault/checkpoint/shard_reader.h"

/* One tensor of one region as it is loaded, with the extents that are still to be filled. */
struct tensor_load {
  struct shard_reader *reader;
  struct region *region;
  const struct extent *extent, *end;
};

/* Stores the values that are both in the present extent and in the run. */
static bool store_common(const struct tensor_load *load, struct shard_run run,
                         struct error *error) {
  _Alignas(64) uint8_t piece[SHARD_PIECE_BYTES];
  const struct extent *extent = load->extent;
  uint64_t end = min_u64(run.indices.end, extent->first_index + extent->elements);
  for (uint64_t index = max_u64(run.indices.first, extent->first_index), count = 0; index < end;
       index += count) {
    count = min_u64(SHARD_PIECE_BYTES / sizeof(float), end - index);
    if (index % GRANULE_FLOATS != 0)
      return shard_reader_fail_header(load->reader, error);
    if (!shard_reader_read(load->reader, run, index, count, piece, error))
      return false;
    memset(piece + count * sizeof(float), 0, padded_bytes(count) - count * sizeof(float));
    region_store(load->region, extent->offset + (index - extent->first_index) * sizeof(float),
                 padded_bytes(count), piece);
    load->reader->load->values += count;
  }
  return true;
}

/* The file's runs and this rank's extents both ascend, so one walk finds what they share. */
static bool store_run(void *context, struct shard_run run, struct error *error) {
  struct tensor_load *load = context;
  for (; load->extent < load->end; load->extent++) {
    if (!store_common(load, run, error))
      return false;
    if (run.indices.end <= load->extent->first_index + load->extent->elements)
      break;
  }
  return true;
}

bool shard_load_state(const char *name, const struct shard_summary *summary,
                      struct train_state *state, struct shard_load *load, struct error *error) {
  struct shard_reader reader = {
      .name = path_join("", name), .summary = *summary, .load = load, .comm = state->comm};
  const struct extents *owned = state->owned;
  bool ok = shard_reader_open(&reader, error);
  for (int region = 0; region < state->regions; region++) {
    for (uint64_t first = 0, end = 0; ok && first < owned->count; first = end) {
      end = shard_tensor_end(owned, first);
      struct tensor_load tensor = {&reader, &state->memory->regions[REGION_MASTER + region],
                                   &owned->list[first], &owned->list[end]};
      struct stored_name stored =
          slice_stored_name(state->model, owned->list[first].tensor, state->slice);
      ok = shard_reader_each_run(&reader, shard_prefixes[region], stored.text, store_run, &tensor,
                                 error);
    }
  }
  shard_reader_close(&reader);
  return ok;
}
