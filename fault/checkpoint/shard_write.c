/* Builds the header and tables of a checkpoint's shard file, and packs the values that go in it. */
#include "base/heap.h"
#include "fault/checkpoint/shard_file.h"

#include <isa-l/crc.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "base/random.h"
#include "base/text.h"
#include "memory/host/bandwidth_kernels.h"
#include "workload/model/safetensors_header.h"

enum { SLICE_BYTES = 2048, AHEAD_BYTES = 4 * SLICE_BYTES };

const char *const shard_prefixes[] = {"", "moment1/", "moment2/"};

uint64_t shard_checksum(const struct shard_summary *summary, const void *header,
                        const void *tables) {
  return random_at(hash_bytes(header, summary->header_bytes),
                   hash_bytes(tables, summary->tables_bytes));
}

uint64_t shard_tensor_end(const struct extents *extents, uint64_t first) {
  uint64_t end = first;
  while (end < extents->count && extents->list[end].tensor == extents->list[first].tensor)
    end++;
  return end;
}

uint64_t shard_elements(const struct extents *extents, uint64_t first, uint64_t end) {
  uint64_t elements = 0;
  for (uint64_t i = first; i < end; i++)
    elements += extents->list[i].elements;
  return elements;
}

struct range shard_tensors(const struct model *model, const struct extents *extents) {
  struct range range = {extents->count ? UINT64_MAX : 0, 0};
  for (uint64_t i = 0; i < extents->count; i++) {
    uint64_t tensor = (uint64_t)(extents->list[i].tensor - model->tensors);
    range = (struct range){min_u64(range.first, tensor), max_u64(range.end, tensor + 1)};
  }
  return range;
}

struct layout {
  const struct train_state *state;
  struct safetensors_header header;
};

static struct stored_name name_of(const struct layout *layout, const struct tensor *tensor) {
  return slice_stored_name(layout->state->model, tensor, layout->state->slice);
}

static void add_entry(struct layout *layout, const char *prefix, const char *name, const char *type,
                      json_t *shape, uint64_t bytes) {
  char key[128];
  text_format(key, sizeof key, "%s%s", prefix, name);
  safetensors_header_add(&layout->header, key, type, shape, bytes);
}

static void lay_out_values(struct layout *layout, const struct extents *owned, const char *prefix,
                           const char *type) {
  for (uint64_t first = 0, end = 0; first < owned->count; first = end) {
    const struct tensor *tensor = owned->list[first].tensor;
    end = shard_tensor_end(owned, first);
    uint64_t elements = shard_elements(owned, first, end);
    bool shaped = elements == tensor_elements(tensor) &&
                  (tensor->form == FORM_TABLE || tensor->form == FORM_MATRIX);
    add_entry(layout, prefix, name_of(layout, tensor).text, type,
              shaped ? json_pack("[oo]", json_count(tensor->rows), json_count(tensor->columns))
                     : json_pack("[o]", json_count(elements)),
              elements * sizeof(float));
  }
}

/* For each tensor that is only partly in the shard, lists the first index and the length of each
 * run of its values. Returns the end of what it wrote to `runs`. */
static int64_t *lay_out_runs(struct layout *layout, const struct extents *owned, int64_t *runs) {
  for (uint64_t first = 0, end = 0; first < owned->count; first = end) {
    const struct tensor *tensor = owned->list[first].tensor;
    end = shard_tensor_end(owned, first);
    if (shard_elements(owned, first, end) == tensor_elements(tensor))
      continue;
    for (uint64_t i = first; i < end; i++) {
      *runs++ = (int64_t)owned->list[i].first_index;
      *runs++ = (int64_t)owned->list[i].elements;
    }
    add_entry(layout, "runs/", name_of(layout, tensor).text, "I64",
              json_pack("[oi]", json_count(end - first), 2), (end - first) * 2 * sizeof *runs);
  }
  return runs;
}

void shard_writer_open(struct shard_writer *writer, struct train_state *state) {
  const struct extents *owned = &state->saved;
  struct shard_summary *summary = &writer->summary;
  *writer = (struct shard_writer){.state = state};
  summary->values_bytes =
      (uint64_t)state->regions * shard_elements(owned, 0, owned->count) * sizeof(float);
  uint64_t chunks = divide_up(summary->values_bytes, SHARD_CHUNK_BYTES);
  writer->tables = heap_calloc(2 * owned->count + chunks, sizeof *writer->tables);
  struct layout layout = {state, safetensors_header_begin()};
  for (int i = 0; i < state->regions && i < OWNED_REGIONS; i++)
    lay_out_values(&layout, owned, shard_prefixes[i],
                   model_is_embedding(state->model) ? "I32" : "F32");
  writer->checksums = lay_out_runs(&layout, owned, writer->tables);
  add_entry(&layout, "", "checksums", "I64", json_pack("[o]", json_count(chunks)),
            chunks * sizeof *writer->checksums);
  summary->tables_bytes = layout.header.data_bytes - summary->values_bytes;
  struct range tensors = shard_tensors(state->model, owned);
  summary->first_tensor = tensors.first;
  summary->end_tensor = tensors.end;
  writer->header = safetensors_header_finish(&layout.header, &summary->header_bytes);
}

void shard_writer_close(struct shard_writer *writer) {
  free(writer->header);
  free(writer->tables);
  *writer = (struct shard_writer){0};
}

void shard_writer_rewind(struct shard_writer *writer) {
  writer->packed_bytes = writer->region = writer->extent = writer->element = 0;
}

static void add_to_checksums(struct shard_writer *writer, const uint8_t *values, uint64_t bytes) {
  while (bytes > 0) {
    uint64_t into = writer->packed_bytes % SHARD_CHUNK_BYTES;
    uint64_t part = min_u64(bytes, SHARD_CHUNK_BYTES - into);
    int64_t *checksum = &writer->checksums[writer->packed_bytes / SHARD_CHUNK_BYTES];
    *checksum = crc32_gzip_refl(into ? (uint32_t)*checksum : 0, values, part);
    writer->packed_bytes += part;
    values += part;
    bytes -= part;
  }
}

/* Works in slices so short that the processor overlaps their loads, checksums and stores. It
 * prefetches later slices itself, or DRAM would stand idle during each slice's stores. */
static void pack_piece(struct shard_writer *writer, uint64_t offset, uint64_t bytes, uint8_t *out) {
  struct region *region = &writer->state->memory->regions[REGION_MASTER + writer->region];
  _Alignas(64) uint8_t slice[SLICE_BYTES];
  for (uint64_t at = 0; at < bytes; at += SLICE_BYTES) {
    uint64_t part = min_u64(SLICE_BYTES, bytes - at);
    region_prefetch(region, offset + at + AHEAD_BYTES, part);
    region_load(region, offset + at, round_up(part, GRANULE_BYTES), slice);
    add_to_checksums(writer, slice, part);
    bandwidth_copy_nontemporal(out + at, slice, part);
  }
}

uint64_t shard_writer_pack(struct shard_writer *writer, uint8_t *window, uint64_t capacity) {
  const struct extents *owned = &writer->state->saved;
  uint64_t bytes = 0;
  while (writer->packed_bytes < writer->summary.values_bytes &&
         bytes + SHARD_PIECE_BYTES <= capacity) {
    const struct extent *extent = &owned->list[writer->extent];
    uint64_t count = min_u64(SHARD_PIECE_BYTES / sizeof(float), extent->elements - writer->element);
    pack_piece(writer, extent->offset + writer->element * sizeof(float), count * sizeof(float),
               window + bytes);
    bytes += count * sizeof(float);
    writer->element += count;
    if (writer->element == extent->elements) {
      writer->element = 0;
      writer->extent++;
    }
    if (writer->extent == owned->count) {
      writer->extent = 0;
      writer->region++;
    }
    comm_poll(writer->state->comm);
  }
  atomic_thread_fence(memory_order_seq_cst);
  return bytes;
}
