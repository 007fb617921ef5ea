#include "workload/data/token_format.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "workload/data/token_autodetect.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "all these headers are little-endian");

const char *const token_dtype_names[] = {"uint16", "uint32", "int32", "int64", NULL};

static const struct id_type dtypes[] = {[TOKEN_UINT16] = {.bytes = 2},
                                        [TOKEN_UINT32] = {.bytes = 4},
                                        [TOKEN_INT32] = {.bytes = 4, .is_signed = true},
                                        [TOKEN_INT64] = {.bytes = 8, .is_signed = true}};

enum { LLMC_LLAMA_MAGIC = 20240801 };
enum { NPY_MAX_HEADER_BYTES = 10000 }; /* NumPy's own limit */

struct __attribute__((packed)) megatron_header {
  char magic[9];
  uint64_t version;
  uint8_t type;
  uint64_t sequences;
  uint64_t documents;
};

/* The first bytes of a file, in each format that starts with a magic number. */
union header {
  struct {
    int32_t magic, version;
    uint32_t count;
  } llmc;
  struct __attribute__((packed)) {
    char magic[7];
    uint64_t version;
    uint8_t type;
    uint64_t count;
  } litgpt;
  struct {
    char magic[6];
    uint8_t major_version, minor_version;
    uint32_t length; /* of the text that follows; only 16 bits in version 1 */
  } npy;
};

static struct shown type_name(struct id_type type) {
  struct shown name;
  text_format(name.text, sizeof name.text, "%sint%" PRIu64, type.is_signed ? "" : "u",
              8 * type.bytes);
  return name;
}

/* Checks the file's size and the user's data.dtype against what a header or an index says.
 * `described_by` names that header or index. */
static bool check_description(const struct token_shard *shard, enum token_dtype dtype,
                              const char *described_by, struct error *error) {
  if (shard->count > INT64_MAX / shard->type.bytes)
    return fail_input(error, "%s is damaged: %s describes more bytes than a file can have",
                      shard->path, described_by);
  uint64_t expected = shard->header_bytes + shard->count * shard->type.bytes;
  if (shard->bytes != expected)
    return fail_input(error,
                      "%s is %s: it has %" PRIu64 " bytes, but %s describes %" PRIu64
                      "; copy or tokenise it again",
                      shard->path, shard->bytes < expected ? "truncated" : "too long", shard->bytes,
                      described_by, expected);
  struct shown stored = type_name(shard->type);
  if (dtype != TOKEN_DTYPE_UNSET && strcmp(stored.text, token_dtype_names[dtype]) != 0)
    return fail_input(error, "%s holds %s ids, as %s says, but data.dtype is %s; leave it unset",
                      shard->path, stored.text, described_by, token_dtype_names[dtype]);
  return true;
}

static bool read_llmc(struct token_shard *shard, const union header *header, struct error *error) {
  bool wide = header->llmc.magic == LLMC_LLAMA_MAGIC;
  int known_version = wide ? 7 : 1;
  if (header->llmc.version != known_version)
    return fail_input(error, "%s is an llm.c token file of version %d; the known one is %d",
                      shard->path, header->llmc.version, known_version);
  shard->type = dtypes[wide ? TOKEN_UINT32 : TOKEN_UINT16];
  shard->count = header->llmc.count;
  return true;
}

/* Megatron and lit-gpt number the types alike. Codes 6 and 7 are floating-point types. */
static bool decode_type(const char *name, uint8_t code, struct id_type *type, struct error *error) {
  static const struct id_type types[] = {[1] = {.bytes = 1},
                                         [2] = {.bytes = 1, .is_signed = true},
                                         [3] = {.bytes = 2, .is_signed = true},
                                         [4] = {.bytes = 4, .is_signed = true},
                                         [5] = {.bytes = 8, .is_signed = true},
                                         [8] = {.bytes = 2}};
  if (code >= COUNT_OF(types) || types[code].bytes == 0)
    return fail_input(error, "%s gives token type %d, which is not a type of integer", name, code);
  *type = types[code];
  return true;
}

static bool read_litgpt(struct token_shard *shard, const union header *header,
                        struct error *error) {
  if (header->litgpt.version != 1)
    return fail_input(error, "%s is a lit-gpt file of version %" PRIu64 "; the known one is 1",
                      shard->path, header->litgpt.version);
  shard->count = header->litgpt.count;
  return decode_type(shard->path, header->litgpt.type, &shard->type, error);
}

static bool read_index(int fd, const char *name, uint64_t bytes, struct token_shard *shard,
                       struct error *error) {
  struct megatron_header header;
  if (!file_read_at(fd, name, 0, &header, sizeof header, error))
    return false;
  if (memcmp(header.magic, "MMIDIDX\0\0", sizeof header.magic) != 0 || header.version != 1)
    return fail_input(
        error, "%s is not a Megatron index of version 1; move it away to read the .bin as raw ids",
        name);
  if (!decode_type(name, header.type, &shard->type, error))
    return false;
  /* Each sequence then has an int32 length and an int64 offset, and each document an int64. */
  uint64_t sequences = header.sequences;
  if (sequences > bytes / 12 || header.documents > bytes / 8 ||
      sizeof header + 12 * sequences + 8 * header.documents > bytes)
    return fail_input(error, "%s is truncated: it is too short for its %" PRIu64 " sequences", name,
                      sequences);
  uint32_t last_length = 0;
  uint64_t last_offset = 0;
  if (sequences > 0 &&
      !(file_read_at(fd, name, sizeof header + 4 * (sequences - 1), &last_length, 4, error) &&
        file_read_at(fd, name, sizeof header + 12 * sequences - 8, &last_offset, 8, error)))
    return false;
  shard->count = min_u64(last_offset, INT64_MAX) / shard->type.bytes + last_length;
  return true;
}

/* A .npy header is a Python dictionary: {'descr': '<u2', 'fortran_order': False, 'shape': (9,)}.
 * Returns the header from the value of `key` on, or "" if the key is missing. */
static const char *npy_value(const char *header, const char *key) {
  const char *at = strstr(header, key);
  if (!at)
    return "";
  at += strlen(key);
  return at + strspn(at, "'\": ");
}

static bool parse_npy_type(const char *descr, struct id_type *type) {
  type->big_endian = descr[0] == '>';
  descr += strspn(descr, "<>|=");
  if (descr[0] != 'i' && descr[0] != 'u')
    return false;
  char *end = NULL;
  type->is_signed = descr[0] == 'i';
  type->bytes = strtoull(descr + 1, &end, 10);
  bool known_width = type->bytes == 1 || type->bytes == 2 || type->bytes == 4 || type->bytes == 8;
  return known_width && (*end == '\'' || *end == '"');
}

/* Multiplies the dimensions, and counts those that are longer than one. */
static bool parse_npy_shape(const char *shape, uint64_t *count, int *long_dimensions) {
  if (*shape != '(')
    return false;
  *count = 1;
  const char *at = shape + 1;
  while (*at != ')') {
    char *end = NULL;
    uint64_t length = strtoull(at, &end, 10);
    if (end == at || __builtin_mul_overflow(*count, length, count))
      return false;
    *long_dimensions += length > 1;
    at = end + strspn(end, "L, "); /* Python 2 wrote an L after a long integer. */
  }
  return true;
}

static bool parse_npy_header(struct token_shard *shard, const char *header, struct error *error) {
  const char *descr = npy_value(header, "descr");
  int long_dimensions = 0;
  if (!descr[0] || !parse_npy_shape(npy_value(header, "shape"), &shard->count, &long_dimensions))
    return fail_input(error, "%s has a damaged NumPy header", shard->path);
  if (!parse_npy_type(descr, &shard->type))
    return fail_input(error,
                      "%s is a NumPy array of %s ('%.*s'), not of token ids; save a flat array of "
                      "integers",
                      shard->path, descr[1] == 'f' ? "floats" : "another type",
                      (int)min_u64(strcspn(descr, "'\""), 16), descr);
  if (long_dimensions > 1 && !text_starts_with(npy_value(header, "fortran_order"), "False"))
    return fail_input(error,
                      "%s is a NumPy array in Fortran order, so its rows are not contiguous; save "
                      "numpy.ascontiguousarray() of it",
                      shard->path);
  return true;
}

static bool read_npy(struct token_shard *shard, const union header *header, struct error *error) {
  int version = header->npy.major_version;
  if (version < 1 || version > 3)
    return fail_input(error, "%s is a NumPy file of version %d; the known ones are 1 to 3",
                      shard->path, version);
  uint32_t length = version == 1 ? (uint16_t)header->npy.length : header->npy.length;
  if (length > NPY_MAX_HEADER_BYTES)
    return fail_input(error, "%s has a damaged NumPy header", shard->path);
  char text[NPY_MAX_HEADER_BYTES + 1] = "";
  uint64_t text_start = sizeof header->npy - (version == 1 ? 2 : 0);
  shard->header_bytes = text_start + length;
  return file_read_at(shard->fd, shard->path, text_start, text, length, error) &&
         parse_npy_header(shard, text, error);
}

static bool read_raw(struct token_shard *shard, enum token_dtype dtype, uint64_t vocabulary,
                     struct error *error) {
  struct detected_content detected;
  if (!token_autodetect(shard->fd, shard->path, shard->bytes, vocabulary, &detected, error))
    return false;
  if (detected.other_kind)
    return fail_input(error,
                      "%s is %s, not a token file; give a .npy file of token ids, or raw ids",
                      shard->path, detected.other_kind);
  bool given = dtype != TOKEN_DTYPE_UNSET;
  struct id_type type = dtypes[given ? dtype : TOKEN_UINT16];
  shard->format = "raw";
  shard->type = type;
  shard->count = shard->bytes / type.bytes;
  shard->looks_wider = detected.id_bytes > type.bytes;
  if (shard->looks_wider && !given)
    return fail_input(error,
                      "%s has no header, and its ids look %" PRIu64
                      " bits wide; set data.dtype=%s, or data.dtype=uint16 if they are not",
                      shard->path, 8 * detected.id_bytes,
                      detected.id_bytes == 8 ? "int64" : "uint32");
  if (shard->bytes % type.bytes != 0)
    return fail_input(error,
                      "%s is truncated, or data.dtype is wrong: raw %s tokens cannot fill %" PRIu64
                      " bytes",
                      shard->path, type_name(type).text, shard->bytes);
  return true;
}

static struct path with_ending(const char *path, const char *ending) {
  struct path result;
  bool has_one = text_ends_with(path, ".bin") || text_ends_with(path, ".idx");
  text_format(result.text, sizeof result.text, "%.*s%s", (int)strlen(path) - (has_one ? 4 : 0),
              path, ending);
  return result;
}

struct path token_format_data_path(const char *path) {
  bool may_stand_for_pair = text_ends_with(path, ".idx") || !path_exists(path);
  if (may_stand_for_pair && path_exists(with_ending(path, ".idx").text))
    return with_ending(path, ".bin");
  return path_join("", path);
}

static const struct format {
  const char *name, *magic;
  uint64_t header_bytes; /* the least, for NumPy */
  bool (*read)(struct token_shard *shard, const union header *header, struct error *error);
} formats[] = {{"llm.c", "\x88\xd8\x34\x01", 1024, read_llmc}, /* 20240520, for GPT-2 */
               {"llm.c", "\xa1\xd9\x34\x01", 1024, read_llmc}, /* LLMC_LLAMA_MAGIC */
               {"npy", "\x93NUMPY", 12, read_npy},
               {"lit-gpt", "LITPKDS", 24, read_litgpt}};

bool token_format_read(struct token_shard *shard, enum token_dtype dtype, uint64_t vocabulary,
                       struct error *error) {
  union header header;
  memset(&header, 0, sizeof header);
  if (!file_read_at(shard->fd, shard->path, 0, &header, min_u64(shard->bytes, sizeof header),
                    error))
    return false;
  for (const struct format *format = formats; format < formats + COUNT_OF(formats); format++) {
    if (memcmp(&header, format->magic, strlen(format->magic)) != 0)
      continue;
    if (shard->bytes < format->header_bytes)
      return fail_input(error, "%s is truncated inside its %s header", shard->path, format->name);
    shard->format = format->name;
    shard->header_bytes = format->header_bytes;
    return format->read(shard, &header, error) &&
           check_description(shard, dtype, "its header", error);
  }
  struct path index = with_ending(shard->path, ".idx");
  if (!text_ends_with(shard->path, ".bin") || !path_exists(index.text))
    return read_raw(shard, dtype, vocabulary, error);
  int fd = -1;
  uint64_t index_bytes = 0;
  if (!file_open(index.text, &fd, &index_bytes, error))
    return false;
  shard->format = "megatron";
  bool ok = read_index(fd, index.text, index_bytes, shard, error);
  close(fd);
  return ok && check_description(shard, dtype, index.text, error);
}
