#include "workload/token_file.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/random.h"
#include "base/text.h"

const char *const token_dtype_names[] = {"uint16", "uint32", "int32", "int64", NULL};

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "all these formats are little-endian");

enum { LLMC_HEADER_BYTES = 1024, LLMC_GPT2_MAGIC = 20240520, LLMC_LLAMA_MAGIC = 20240801 };
enum { MEGATRON_INT32 = 4, MEGATRON_UINT16 = 8 };
enum { CHECKED_TOKENS = 1 << 24, CHECK_CHUNK = 1 << 14 };
enum { PHRASES = 32, PHRASE_TOKENS = 16, SYMBOLS = 96 };

struct __attribute__((packed)) megatron_header {
  char magic[9];
  uint64_t version;
  uint8_t type;
  uint64_t sequences;
  uint64_t documents;
};

static bool expect_size(const struct token_file *file, uint64_t bytes, const char *witness,
                        struct error *error) {
  uint64_t expected = file->header_bytes + file->count * file->token_bytes;
  return bytes == expected ||
         fail_input(error,
                    "%s is %s: it has %" PRIu64 " bytes, but %s describes %" PRIu64
                    "; copy or tokenise it again",
                    file->path.text, bytes < expected ? "truncated" : "too long", bytes, witness,
                    expected);
}

static bool read_llmc(struct token_file *file, const int32_t *header, uint64_t bytes,
                      struct error *error) {
  bool wide = header[0] == LLMC_LLAMA_MAGIC;
  if (bytes < LLMC_HEADER_BYTES)
    return fail_input(error, "%s is truncated inside its llm.c header", file->path.text);
  if (header[1] != (wide ? 7 : 1))
    return fail_input(error, "%s is an llm.c token file of version %d; the known one is %d",
                      file->path.text, header[1], wide ? 7 : 1);
  file->format = "llm.c";
  file->header_bytes = LLMC_HEADER_BYTES;
  file->token_bytes = wide ? 4 : 2;
  file->count = (uint32_t)header[2];
  return expect_size(file, bytes, "its header", error);
}

static bool read_index(struct token_file *file, int fd, const char *name, uint64_t bytes,
                       struct error *error) {
  struct megatron_header header;
  if (!file_read_at(fd, name, 0, &header, sizeof header, error))
    return false;
  if (memcmp(header.magic, "MMIDIDX\0\0", sizeof header.magic) != 0 || header.version != 1)
    return fail_input(
        error, "%s is not a Megatron index of version 1; move it away to read %s as raw uint16",
        name, file->path.text);
  if (header.type != MEGATRON_INT32 && header.type != MEGATRON_UINT16)
    return fail_input(error, "%s gives token type %d; only 4 (int32) and 8 (uint16) are read", name,
                      header.type);
  /* Then come an int32 length and an int64 offset for each sequence, and an int64 a document. */
  uint64_t sequences = header.sequences;
  if (sequences > bytes / 12 || header.documents > bytes / 8 ||
      sizeof header + 12 * sequences + 8 * header.documents > bytes)
    return fail_input(error, "%s is truncated: it is too short for its %" PRIu64 " sequences", name,
                      sequences);
  file->format = "megatron";
  file->token_bytes = header.type == MEGATRON_INT32 ? 4 : 2;
  uint32_t last_length = 0;
  uint64_t last_offset = 0;
  if (sequences > 0 &&
      !(file_read_at(fd, name, sizeof header + 4 * (sequences - 1), &last_length, 4, error) &&
        file_read_at(fd, name, sizeof header + 12 * sequences - 8, &last_offset, 8, error)))
    return false;
  file->count = min_u64(last_offset, INT64_MAX) / file->token_bytes + last_length;
  return true;
}

static bool read_megatron(struct token_file *file, const char *index, uint64_t bytes,
                          struct error *error) {
  int fd = -1;
  uint64_t index_bytes = 0;
  if (!file_open(index, &fd, &index_bytes, error))
    return false;
  bool ok = read_index(file, fd, index, index_bytes, error);
  close(fd);
  return ok && expect_size(file, bytes, index, error);
}

/* Any bytes are valid uint16 tokens, so the usual mistakes must be caught by their signatures. */
static bool read_raw(struct token_file *file, const void *start, uint64_t bytes,
                     struct error *error) {
  static const char *const signatures[] = {"\x93NUMPY", "PK\x03\x04", "version http",
                                           "\x1f\x8b\x08"};
  static const char *const kinds[] = {"a NumPy .npy file", "a zip archive", "a Git LFS pointer",
                                      "gzip-compressed"};
  for (size_t i = 0; i < COUNT_OF(signatures); i++)
    if (memcmp(start, signatures[i], strlen(signatures[i])) == 0)
      return fail_input(error, "%s is %s, not a token file; write the ids as raw uint16",
                        file->path.text, kinds[i]);
  file->token_bytes = 2;
  file->count = bytes / 2;
  return bytes % 2 == 0 ||
         fail_input(error, "%s is truncated: raw uint16 tokens cannot fill %" PRIu64 " bytes",
                    file->path.text, bytes);
}

static struct path with_ending(const char *path, const char *ending) {
  struct path result;
  bool has_one = text_ends_with(path, ".bin") || text_ends_with(path, ".idx");
  text_format(result.text, sizeof result.text, "%.*s%s", (int)strlen(path) - (has_one ? 4 : 0),
              path, ending);
  return result;
}

bool token_file_open(struct token_file *file, const char *path, uint64_t vocabulary,
                     struct error *error) {
  *file = (struct token_file){.format = "built-in",
                              .fd = -1,
                              .token_bytes = 4,
                              .count = UINT64_C(1) << 48,
                              .vocabulary = vocabulary};
  if (!path[0])
    return true;
  struct path index = with_ending(path, ".idx");
  bool indexed = path_exists(index.text) && (text_ends_with(path, ".bin") ||
                                             text_ends_with(path, ".idx") || !path_exists(path));
  file->path = indexed ? with_ending(path, ".bin") : path_join("", path);
  file->format = "raw";
  uint64_t bytes = 0;
  int32_t start[4] = {0};
  if (!file_open(file->path.text, &file->fd, &bytes, error) ||
      !file_read_at(file->fd, file->path.text, 0, start, min_u64(bytes, sizeof start), error))
    return false;
  if (start[0] == LLMC_GPT2_MAGIC || start[0] == LLMC_LLAMA_MAGIC)
    return read_llmc(file, start, bytes, error);
  return indexed ? read_megatron(file, index.text, bytes, error)
                 : read_raw(file, start, bytes, error);
}

void token_file_close(struct token_file *file) {
  if (file->format && file->fd >= 0)
    close(file->fd);
  file->format = NULL;
}

static uint32_t built_in_token(uint64_t key, uint64_t position, uint64_t vocabulary) {
  uint64_t phrase = random_at(key, position / PHRASE_TOKENS) % PHRASES;
  uint64_t symbol = random_at(key + 1, phrase * PHRASE_TOKENS + position % PHRASE_TOKENS) % SYMBOLS;
  return (uint32_t)(random_at(key + 2, symbol) % vocabulary);
}

/* A prime scatters the popular rows over the table, as hashed ids are. */
static uint32_t built_in_row(uint64_t key, uint64_t position, const struct zipf *rows) {
  struct random random = {random_at(key, position), 0};
  return (uint32_t)(zipf_draw(rows, &random) * UINT64_C(2654435761) % rows->count);
}

bool token_file_read(const struct token_file *file, uint64_t first, uint64_t count, uint32_t *out,
                     struct error *error) {
  if (file->fd >= 0)
    return file_read_at(file->fd, file->path.text, file->header_bytes + first * file->token_bytes,
                        out, count * file->token_bytes, error) &&
           token_file_decode(file, first, count, out, error);
  uint64_t key = random_key(0, PURPOSE_CORPUS, 0);
  for (uint64_t i = 0; i < count; i++)
    out[i] = file->rows.count ? built_in_row(key, first + i, &file->rows)
                              : built_in_token(key, first + i, file->vocabulary);
  return true;
}

bool token_file_decode(const struct token_file *file, uint64_t first, uint64_t count,
                       uint32_t *tokens, struct error *error) {
  for (uint64_t i = count; file->token_bytes == 2 && i-- > 0;) {
    uint16_t narrow = 0;
    memcpy(&narrow, (const uint8_t *)tokens + 2 * i, sizeof narrow);
    tokens[i] = narrow;
  }
  for (uint64_t i = 0; i < count; i++)
    if (tokens[i] >= file->vocabulary)
      return fail_input(error,
                        "%s: token %" PRId32 " at position %" PRIu64
                        " is outside the model's vocabulary of %" PRIu64
                        "; use the model that the text was tokenised for",
                        file->path.text, (int32_t)tokens[i], first + i, file->vocabulary);
  return true;
}

bool token_file_check(const struct token_file *file, struct error *error) {
  uint32_t chunk[CHECK_CHUNK];
  uint64_t count = file->fd < 0 ? 0 : min_u64(file->count, CHECKED_TOKENS);
  for (uint64_t first = 0; first < count; first += CHECK_CHUNK)
    if (!token_file_read(file, first, min_u64(CHECK_CHUNK, count - first), chunk, error))
      return false;
  return true;
}
