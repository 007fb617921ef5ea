/* Loads a rank's state from a shard file, which any layout of ranks may have written. */
#include "base/heap.h"
#include "fault/checkpoint/shard_file.h"

#include <inttypes.h>
#include <isa-l/crc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/clock.h"
#include "base/numbers.h"
#include "base/text.h"

struct reader {
  const char *name;
  const struct shard_summary *summary;
  struct train_state *state;
  struct shard_load *load;
  struct error *error;
  int fd;
  json_t *header;
  int64_t *tables;
  const int64_t *checksums;
  struct arena chunk;    /* one chunk of values, whose checksum has been verified */
  uint64_t chunk_number; /* which chunk that is */
};

/* Whether any of a file is in the page cache. It is also true if the kernel will not say. */
static bool may_be_cached(int fd, uint64_t bytes) {
  unsigned char resident[4096];
  uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
  uint8_t *mapping = mmap(NULL, bytes, PROT_READ, MAP_SHARED, fd, 0);
  bool cached = mapping == MAP_FAILED;
  for (uint64_t at = 0; !cached && at < bytes; at += page * sizeof resident) {
    uint64_t span = min_u64(bytes - at, page * sizeof resident);
    cached = mincore(mapping + at, span, resident) != 0;
    for (uint64_t i = 0; !cached && i < divide_up(span, page); i++)
      cached = resident[i] & 1;
  }
  if (mapping != MAP_FAILED)
    munmap(mapping, bytes);
  return cached;
}

static bool fail_bad_header(const struct reader *reader) {
  return fail_damaged(reader->error, "%s has a damaged header or table", reader->name);
}

static bool read_at(const struct reader *reader, uint64_t offset, void *out, uint64_t bytes) {
  return file_read_at(reader->fd, reader->name, offset, out, bytes, reader->error) ||
         file_classify_read_error(reader->error);
}

static bool read_tables(struct reader *reader, uint64_t file_bytes) {
  const struct shard_summary *summary = reader->summary;
  uint64_t tables_at = summary->header_bytes + summary->values_bytes;
  uint64_t chunks = divide_up(summary->values_bytes, SHARD_CHUNK_BYTES);
  uint64_t expected_bytes = tables_at + summary->tables_bytes;
  if (file_bytes != expected_bytes)
    return fail_damaged(reader->error, "%s is %s: it has %" PRIu64 " bytes of %" PRIu64,
                        reader->name, file_bytes < expected_bytes ? "truncated" : "too long",
                        file_bytes, expected_bytes);
  reader->load->cached |= may_be_cached(reader->fd, file_bytes);
  char *header = heap_malloc(summary->header_bytes);
  reader->tables = heap_malloc(summary->tables_bytes);
  bool ok = read_at(reader, 0, header, summary->header_bytes) &&
            read_at(reader, tables_at, reader->tables, summary->tables_bytes);
  uint64_t skip = sizeof(uint64_t); /* the header starts with its own length */
  uint64_t entries = summary->tables_bytes / sizeof(int64_t);
  if (ok && shard_checksum(summary, header, reader->tables) == summary->checksum &&
      summary->header_bytes > skip && entries >= chunks) {
    reader->header = json_loadb(header + skip, summary->header_bytes - skip, 0, NULL);
    reader->checksums = reader->tables + entries - chunks;
  }
  free(header);
  return ok && (reader->header || fail_bad_header(reader));
}

static bool fetch_chunk(struct reader *reader, uint64_t number) {
  uint64_t start = reader->summary->header_bytes + number * SHARD_CHUNK_BYTES;
  uint64_t bytes =
      min_u64(SHARD_CHUNK_BYTES, reader->summary->values_bytes - number * SHARD_CHUNK_BYTES);
  if (!read_at(reader, start, reader->chunk.base, bytes))
    return false;
  uint64_t since_ns = clock_now_ns();
  bool sound = crc32_gzip_refl(0, reader->chunk.base, bytes) == reader->checksums[number];
  reader->load->verify_ns += clock_now_ns() - since_ns;
  reader->load->read_bytes += bytes;
  reader->chunk_number = number;
  comm_poll(reader->state->comm);
  return sound ||
         fail_damaged(reader->error,
                      "%s does not match its checksum in the %" PRIu64 " bytes from %" PRIu64,
                      reader->name, bytes, start);
}

static bool read_values(struct reader *reader, uint64_t at, uint64_t bytes, uint8_t *out) {
  if (at > reader->summary->values_bytes || bytes > reader->summary->values_bytes - at)
    return fail_bad_header(reader);
  for (uint64_t end = at + bytes, part = 0; at < end; at += part, out += part) {
    part = min_u64(end - at, SHARD_CHUNK_BYTES - at % SHARD_CHUNK_BYTES);
    if (at / SHARD_CHUNK_BYTES != reader->chunk_number &&
        !fetch_chunk(reader, at / SHARD_CHUNK_BYTES))
      return false;
    memcpy(out, reader->chunk.base + at % SHARD_CHUNK_BYTES, part);
  }
  return true;
}

/* Stores the values that are both in an extent and in a run of the same tensor's indices. The run's
 * values begin at byte `at` of the file's values. */
static bool store_common(struct reader *reader, struct region *region, const struct extent *extent,
                         struct range run, uint64_t at) {
  _Alignas(64) uint8_t piece[SHARD_PIECE_BYTES];
  uint64_t end = min_u64(run.end, extent->first_index + extent->elements);
  for (uint64_t index = max_u64(run.first, extent->first_index), count = 0; index < end;
       index += count) {
    count = min_u64(SHARD_PIECE_BYTES / sizeof(float), end - index);
    if (index % GRANULE_FLOATS != 0)
      return fail_bad_header(reader);
    if (!read_values(reader, at + (index - run.first) * sizeof(float), count * sizeof(float),
                     piece))
      return false;
    memset(piece + count * sizeof(float), 0, padded_bytes(count) - count * sizeof(float));
    region_store(region, extent->offset + (index - extent->first_index) * sizeof(float),
                 padded_bytes(count), piece);
    reader->load->values += count;
  }
  return true;
}

/* Where a tensor's entry lies, in bytes from the first value. It is empty if there is none. */
static struct range find_entry(const struct reader *reader, const char *prefix,
                               const struct tensor *tensor) {
  char key[128];
  text_format(key, sizeof key, "%s%s", prefix,
              slice_stored_name(reader->state->model, tensor, reader->state->slice).text);
  const json_t *offsets = json_at(json_object_get(reader->header, key), "data_offsets");
  return (struct range){(uint64_t)json_integer_value(json_array_get(offsets, 0)),
                        (uint64_t)json_integer_value(json_array_get(offsets, 1))};
}

/* The file's runs and this rank's extents both ascend, so one walk finds what they share. */
static bool store_tensor(struct reader *reader, int owned, const struct extent *extent,
                         const struct extent *end) {
  const struct shard_summary *summary = reader->summary;
  struct region *region = &reader->state->memory->regions[REGION_MASTER + owned];
  struct range values = find_entry(reader, shard_prefixes[owned], extent->tensor);
  struct range listed = find_entry(reader, "runs/", extent->tensor);
  const int64_t whole[] = {0, (int64_t)((values.end - values.first) / sizeof(float))};
  const int64_t *run = whole; /* a tensor that lists no runs is all there */
  const int64_t *runs_end = whole + 2;
  if (listed.end > 0) {
    if (listed.first < summary->values_bytes || listed.first > listed.end ||
        listed.end - summary->values_bytes > summary->tables_bytes)
      return fail_bad_header(reader);
    run = reader->tables + (listed.first - summary->values_bytes) / sizeof *run;
    runs_end = run + (listed.end - listed.first) / sizeof whole * 2;
  }
  for (uint64_t at = values.first; run < runs_end && extent < end;) {
    struct range indices = {(uint64_t)run[0], (uint64_t)run[0] + (uint64_t)run[1]};
    if (!store_common(reader, region, extent, indices, at))
      return false;
    if (indices.end > extent->first_index + extent->elements) {
      extent++;
    } else {
      at += (uint64_t)run[1] * sizeof(float);
      run += 2;
    }
  }
  return true;
}

bool shard_read(const char *name, const struct shard_summary *summary, struct train_state *state,
                struct shard_load *load, struct error *error) {
  struct reader reader = {.name = name,
                          .summary = summary,
                          .state = state,
                          .load = load,
                          .error = error,
                          .chunk_number = UINT64_MAX};
  const struct extents *owned = state->owned;
  uint64_t bytes = 0;
  if (!file_open(name, &reader.fd, &bytes, error))
    return file_classify_read_error(error);
  /* The chunk is not from malloc(). Once glibc has freed a block this large it trims its heap less,
   * and a rank that has loaded a checkpoint would hold more memory than one that has not. */
  arena_alloc(&reader.chunk, SHARD_CHUNK_BYTES, 1);
  bool ok = read_tables(&reader, bytes) && arena_map(&reader.chunk, false, error);
  for (int region = 0; region < state->regions; region++) {
    for (uint64_t first = 0, end = 0; ok && first < owned->count; first = end) {
      end = shard_tensor_end(owned, first);
      ok = store_tensor(&reader, region, &owned->list[first], &owned->list[end]);
    }
  }
  close(reader.fd);
  json_decref(reader.header);
  free(reader.tables);
  arena_unmap(&reader.chunk);
  return ok;
}
