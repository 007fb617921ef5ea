#include "base/line_reader.h"

#include <iconv.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/files.h"
#include "base/heap.h"
#include "base/numbers.h"
#include "base/text.h"

enum { CHUNK_BYTES = 16 * 1024 };

#define UTF8_BOM "\xef\xbb\xbf"

struct reader {
  const char *name;
  text_line_visitor *visit;
  void *context;
  char *line;
  size_t length, capacity;
  uint64_t lines_ended;
  bool after_cr;
};

static bool check_is_text(const char *name, const char *start, struct error *error) {
  static const struct {
    const char *magic, *format, *command;
  } binaries[] = {
      {"\x1f\x8b", "compressed with gzip", "zcat"},
      {"\xfd\x37zXZ", "compressed with xz", "xzcat"},
      {"\x28\xb5\x2f\xfd", "compressed with zstd", "zstdcat"},
      {"BZh", "compressed with bzip2", "bzcat"},
      {"\x04\x22\x4d\x18", "compressed with lz4", "lz4cat"},
      {"PK\x03\x04", "a compressed zip archive", "unzip -p"},
      {"LPKSHHRH", "a binary systemd journal", "journalctl --file"},
      {"SQLite format 3", "an SQLite database, such as rasdaemon's", "ras-mc-ctl --errors"},
  };
  for (size_t i = 0; i < COUNT_OF(binaries); i++)
    if (text_starts_with(start, binaries[i].magic))
      return fail_input(error, "%s is %s; save the output of `%s` and give that instead", name,
                        binaries[i].format, binaries[i].command);
  return true;
}

static void extend_line(struct reader *reader, const char *text, size_t bytes) {
  size_t needed = reader->length + bytes + 1;
  if (!reader->line || needed > reader->capacity) {
    reader->line = heap_realloc(reader->line, 2, needed);
    reader->capacity = 2 * needed;
  }
  memcpy(reader->line + reader->length, text, bytes);
  reader->length += bytes;
  reader->line[reader->length] = '\0';
}

static bool visit_line(struct reader *reader, struct error *error) {
  uint64_t number = reader->lines_ended + 1;
  /* Concatenated files have a byte-order mark at the start of each part. */
  size_t bom_bytes = text_starts_with(reader->line, UTF8_BOM) ? strlen(UTF8_BOM) : 0;
  reader->length = 0;
  return reader->visit(reader->context, reader->line + bom_bytes, number, error) ||
         fail_within(error, "%s:%" PRIu64 ": ", reader->name, number);
}

/* `text` is NUL-terminated after `bytes`, and may also contain NULs. */
static bool split_lines(struct reader *reader, const char *text, size_t bytes,
                        struct error *error) {
  const char *end = text + bytes;
  while (text < end) {
    size_t span = strcspn(text, "\r\n");
    extend_line(reader, text, span);
    text += span;
    if (span > 0)
      reader->after_cr = false;
    if (text == end)
      break;
    char ending = *text++;
    bool ends_line = ending == '\r' || (ending == '\n' && !reader->after_cr);
    if ((ends_line || reader->length > 0) && !visit_line(reader, error))
      return false;
    reader->lines_ended += ends_line;
    reader->after_cr = ending == '\r';
  }
  return true;
}

static size_t read_chunk(FILE *file, char *chunk, size_t kept) {
  size_t bytes = kept + fread(chunk + kept, 1, CHUNK_BYTES - kept, file);
  chunk[bytes] = '\0';
  return bytes;
}

/* `chunk` holds the first `bytes` of the file. */
static bool read_utf16(struct reader *reader, FILE *file, char *chunk, size_t bytes,
                       struct error *error) {
  iconv_t decoder = iconv_open("UTF-8", "UTF-16");
  if ((intptr_t)decoder == -1)
    return fail_input(error, "%s is UTF-16, which this system cannot convert; save it as UTF-8",
                      reader->name);
  bool ok = true;
  for (size_t kept = 0; ok && bytes > kept; bytes = read_chunk(file, chunk, kept)) {
    char decoded[2 * CHUNK_BYTES] = "";
    char *in = chunk;
    char *out = decoded;
    size_t room = sizeof decoded - 1;
    if (iconv(decoder, &in, &bytes, &out, &room) == (size_t)-1 && errno != EINVAL)
      ok = fail_input(error, "%s starts as UTF-16 but does not go on so; save it as UTF-8",
                      reader->name);
    else
      ok = split_lines(reader, decoded, (size_t)(out - decoded), error);
    kept = bytes; /* of a character that the end of the chunk cut in two */
    memmove(chunk, in, kept);
  }
  iconv_close(decoder);
  return ok;
}

static bool read_lines(struct reader *reader, FILE *file, struct error *error) {
  char chunk[CHUNK_BYTES + 1];
  size_t bytes = read_chunk(file, chunk, 0);
  if (!check_is_text(reader->name, chunk, error))
    return false;
  if (text_starts_with(chunk, "\xff\xfe") || text_starts_with(chunk, "\xfe\xff"))
    return read_utf16(reader, file, chunk, bytes, error);
  for (; bytes > 0; bytes = read_chunk(file, chunk, 0))
    if (!split_lines(reader, chunk, bytes, error))
      return false;
  return true;
}

bool text_lines_read(const char *name, text_line_visitor *visit, void *context,
                     struct error *error) {
  struct reader reader = {.name = name, .visit = visit, .context = context};
  FILE *file = fopen(name, "re");
  bool ok = file && read_lines(&reader, file, error);
  if (!file || ferror(file))
    ok = fail_read(error, name);
  if (ok && reader.length > 0)
    ok = visit_line(&reader, error);
  free(reader.line);
  if (file)
    fclose(file);
  return ok;
}
