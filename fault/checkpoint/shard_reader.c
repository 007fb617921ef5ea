#include "fault/checkpoint/shard_reader.h"

#include <inttypes.h>
#include <isa-l/crc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/heap.h"
#include "base/numbers.h"
#include "base/text.h"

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

bool shard_reader_fail_header(const struct shard_reader *reader, struct error *error) {
  return fail_damaged(error, "%s has a damaged header or table", reader->name.text);
}

static bool read_at(const struct shard_reader *reader, uint64_t offset, void *out, uint64_t bytes,
                    struct error *error) {
  return file_read_at(reader->fd, reader->name.text, offset, out, bytes, error) ||
         file_classify_read_error(error);
}

static bool read_tables(struct shard_reader *reader, uint64_t file_bytes, struct error *error) {
  const struct shard_summary *summary = &reader->summary;
  uint64_t tables_at = summary->header_bytes + summary->values_bytes;
  uint64_t chunks = divide_up(summary->values_bytes, SHARD_CHUNK_BYTES);
  uint64_t expected_bytes = tables_at + summary->tables_bytes;
  if (file_bytes != expected_bytes)
    return fail_damaged(error, "%s is %s: it has %" PRIu64 " bytes of %" PRIu64, reader->name.text,
                        file_bytes < expected_bytes ? "truncated" : "too long", file_bytes,
                        expected_bytes);
  reader->load->cached |= may_be_cached(reader->fd, file_bytes);
  char *header = heap_malloc(summary->header_bytes);
  reader->tables = heap_malloc(summary->tables_bytes);
  bool ok = read_at(reader, 0, header, summary->header_bytes, error) &&
            read_at(reader, tables_at, reader->tables, summary->tables_bytes, error);
  uint64_t skip = sizeof(uint64_t); /* the header starts with its own length */
  uint64_t entries = summary->tables_bytes / sizeof(int64_t);
  if (ok && shard_checksum(summary, header, reader->tables) == summary->checksum &&
      summary->header_bytes > skip && entries >= chunks) {
    reader->header = json_loadb(header + skip, summary->header_bytes - skip, 0, NULL);
    reader->checksums = reader->tables + entries - chunks;
  }
  free(header);
  return ok && (reader->header || shard_reader_fail_header(reader, error));
}

static bool fetch_chunk(struct shard_reader *reader, uint64_t number, struct error *error) {
  uint64_t start = reader->summary.header_bytes + number * SHARD_CHUNK_BYTES;
  uint64_t bytes =
      min_u64(SHARD_CHUNK_BYTES, reader->summary.values_bytes - number * SHARD_CHUNK_BYTES);
  if (!read_at(reader, start, reader->chunk.base, bytes, error))
    return false;
  uint64_t since_ns = clock_now_ns();
  bool sound = crc32_gzip_refl(0, reader->chunk.base, bytes) == reader->checksums[number];
  reader->load->verify_ns += clock_now_ns() - since_ns;
  reader->load->read_bytes += bytes;
  reader->chunk_number = number;
  if (reader->comm)
    comm_poll(reader->comm);
  return sound ||
         fail_damaged(error,
                      "%s does not match its checksum in the %" PRIu64 " bytes from %" PRIu64,
                      reader->name.text, bytes, start);
}

bool shard_reader_open(struct shard_reader *reader, struct error *error) {
  uint64_t bytes = 0;
  reader->chunk_number = UINT64_MAX;
  if (!file_open(reader->name.text, &reader->fd, &bytes, error))
    return file_classify_read_error(error);
  /* The chunk is not from malloc(). Once glibc has freed a block this large it trims its heap less,
   * and a rank that has loaded a checkpoint would hold more memory than one that has not. */
  arena_alloc(&reader->chunk, SHARD_CHUNK_BYTES, 1);
  return read_tables(reader, bytes, error) && arena_map(&reader->chunk, false, error);
}

void shard_reader_close(struct shard_reader *reader) {
  if (reader->fd >= 0)
    close(reader->fd);
  json_decref(reader->header);
  free(reader->tables);
  arena_unmap(&reader->chunk);
}

/* Where an entry lies, in bytes from the first value. It is empty if there is none. */
static struct range find_entry(const struct shard_reader *reader, const char *prefix,
                               const char *name) {
  char key[128];
  text_format(key, sizeof key, "%s%s", prefix, name);
  const json_t *offsets = json_at(json_object_get(reader->header, key), "data_offsets");
  return (struct range){(uint64_t)json_integer_value(json_array_get(offsets, 0)),
                        (uint64_t)json_integer_value(json_array_get(offsets, 1))};
}

bool shard_reader_each_run(const struct shard_reader *reader, const char *prefix, const char *name,
                           shard_run_visitor *visit, void *context, struct error *error) {
  const struct shard_summary *summary = &reader->summary;
  struct range values = find_entry(reader, prefix, name);
  struct range listed = find_entry(reader, "runs/", name);
  struct shard_run run = {{0, (values.end - values.first) / sizeof(float)}, values.first};
  if (listed.end == 0) /* a tensor that lists no runs is all there, or not there at all */
    return run.indices.end == 0 || visit(context, run, error);
  if (listed.first < summary->values_bytes || listed.first > listed.end ||
      listed.end - summary->values_bytes > summary->tables_bytes)
    return shard_reader_fail_header(reader, error);

  const int64_t *row = reader->tables + (listed.first - summary->values_bytes) / sizeof *row;
  uint64_t rows = (listed.end - listed.first) / (2 * sizeof *row);
  for (uint64_t i = 0; i < rows; i++, row += 2) {
    run.indices = (struct range){(uint64_t)row[0], (uint64_t)row[0] + (uint64_t)row[1]};
    if (!visit(context, run, error))
      return false;
    run.at += (uint64_t)row[1] * sizeof(float);
  }
  return true;
}

bool shard_reader_read(struct shard_reader *reader, struct shard_run run, uint64_t first,
                       uint64_t count, void *out, struct error *error) {
  uint64_t at = run.at + (first - run.indices.first) * sizeof(float);
  uint64_t bytes = count * sizeof(float);
  if (at > reader->summary.values_bytes || bytes > reader->summary.values_bytes - at)
    return shard_reader_fail_header(reader, error);
  for (uint64_t done = 0, part = 0; done < bytes; done += part, at += part) {
    uint64_t chunk = at / SHARD_CHUNK_BYTES;
    part = min_u64(bytes - done, SHARD_CHUNK_BYTES - at % SHARD_CHUNK_BYTES);
    if (chunk != reader->chunk_number && !fetch_chunk(reader, chunk, error))
      return false;
    memcpy((uint8_t *)out + done, reader->chunk.base + at % SHARD_CHUNK_BYTES, part);
  }
  return true;
}
