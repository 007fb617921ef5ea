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

enum { LLMC_HEADER_BYTES = 1024, LLMC_GPT2_MAGIC = 20240520, LLMC_LLAMA_MAGIC = 20240801 };
enum { NPY_MAX_HEADER_BYTES = 10000 }; /* NumPy's own limit */

struct __attribute__((packed)) megatron_header {
  char magic[9];
  uint64_t version;
  uint8_t type;
  uint64_t sequences;
  uint64_t documents;
};

struct __attribute__((packed)) litgpt_header {
  char magic[7];
  uint64_t version;
  uint8_t type;
  uint64_t count;
};

struct __attribute__((packed)) npy_preamble {
  char magic[6];
  uint8_t major_version;
  uint8_t minor_version;
};

static struct shown type_name(struct id_type type) {
  struct shown name;
  text_format(name.text, sizeof name.text, "%sint%" PRIu64, type.is_signed ? "" : "u",
              8 * type.bytes);
  return name;
}

static bool read_at(const struct token_source *source, uint64_t offset, void *out, size_t bytes,
                    struct error *error) {
  return file_read_at(source->fd, source->path, offset, out, bytes, error);
}

/* Checks the file's size and the user's data.dtype against `layout`. `described_by` names the
 * header or the index that the layout came from. */
static bool check_description(const struct token_source *source, const struct token_layout *layout,
                              const char *described_by, struct error *error) {
  if (layout->count > INT64_MAX / layout->type.bytes)
    return fail_input(error, "%s is damaged: %s describes more bytes than a file can have",
                      source->path, described_by);
  uint64_t expected = layout->header_bytes + layout->count * layout->type.bytes;
  if (source->bytes != expected)
    return fail_input(error,
                      "%s is %s: it has %" PRIu64 " bytes, but %s describes %" PRIu64
                      "; copy or tokenise it again",
                      source->path, source->bytes < expected ? "truncated" : "too long",
                      source->bytes, described_by, expected);
  struct shown stored = type_name(layout->type);
  if (source->dtype != TOKEN_DTYPE_UNSET &&
      strcmp(stored.text, token_dtype_names[source->dtype]) != 0)
    return fail_input(error, "%s holds %s ids, as %s says, but data.dtype is %s; leave it unset",
                      source->path, stored.text, described_by, token_dtype_names[source->dtype]);
  return true;
}

static bool read_llmc(const struct token_source *source, struct token_layout *layout,
                      struct error *error) {
  struct {
    int32_t magic, version;
    uint32_t count;
  } header;
  if (source->bytes < LLMC_HEADER_BYTES)
    return fail_input(error, "%s is truncated inside its llm.c header", source->path);
  if (!read_at(source, 0, &header, sizeof header, error))
    return false;
  bool wide = header.magic == LLMC_LLAMA_MAGIC;
  int known_version = wide ? 7 : 1;
  if (header.version != known_version)
    return fail_input(error, "%s is an llm.c token file of version %d; the known one is %d",
                      source->path, header.version, known_version);
  *layout = (struct token_layout){.format = "llm.c",
                                  .type = dtypes[wide ? TOKEN_UINT32 : TOKEN_UINT16],
                                  .header_bytes = LLMC_HEADER_BYTES,
                                  .count = header.count};
  return check_description(source, layout, "its header", error);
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

static bool read_litgpt(const struct token_source *source, struct token_layout *layout,
                        struct error *error) {
  struct litgpt_header header;
  if (!read_at(source, 0, &header, sizeof header, error))
    return false;
  if (header.version != 1)
    return fail_input(error, "%s is a lit-gpt file of version %" PRIu64 "; the known one is 1",
                      source->path, header.version);
  *layout = (struct token_layout){
      .format = "lit-gpt", .header_bytes = sizeof header, .count = header.count};
  return decode_type(source->path, header.type, &layout->type, error) &&
         check_description(source, layout, "its header", error);
}

static bool read_index(int fd, const char *name, uint64_t bytes, struct token_layout *layout,
                       struct error *error) {
  struct megatron_header header;
  if (!file_read_at(fd, name, 0, &header, sizeof header, error))
    return false;
  if (memcmp(header.magic, "MMIDIDX\0\0", sizeof header.magic) != 0 || header.version != 1)
    return fail_input(
        error, "%s is not a Megatron index of version 1; move it away to read the .bin as raw ids",
        name);
  *layout = (struct token_layout){.format = "megatron"};
  if (!decode_type(name, header.type, &layout->type, error))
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
  layout->count = min_u64(last_offset, INT64_MAX) / layout->type.bytes + last_length;
  return true;
}

static bool read_megatron(const struct token_source *source, const char *index,
                          struct token_layout *layout, struct error *error) {
  int fd = -1;
  uint64_t index_bytes = 0;
  if (!file_open(index, &fd, &index_bytes, error))
    return false;
  bool ok = read_index(fd, index, index_bytes, layout, error);
  close(fd);
  return ok && check_description(source, layout, index, error);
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

static bool parse_npy_header(const char *path, const char *header, struct token_layout *layout,
                             struct error *error) {
  const char *descr = npy_value(header, "descr");
  int long_dimensions = 0;
  if (!descr[0] || !parse_npy_shape(npy_value(header, "shape"), &layout->count, &long_dimensions))
    return fail_input(error, "%s has a damaged NumPy header", path);
  if (!parse_npy_type(descr, &layout->type))
    return fail_input(error,
                      "%s is a NumPy array of %s ('%.*s'), not of token ids; save a flat array of "
                      "integers",
                      path, descr[0] && descr[1] == 'f' ? "floats" : "another type",
                      (int)min_u64(strcspn(descr, "'\""), 16), descr);
  if (long_dimensions > 1 && !text_starts_with(npy_value(header, "fortran_order"), "False"))
    return fail_input(error,
                      "%s is a NumPy array in Fortran order, so its rows are not contiguous; save "
                      "numpy.ascontiguousarray() of it",
                      path);
  return true;
}

static bool read_npy(const struct token_source *source, struct token_layout *layout,
                     struct error *error) {
  struct npy_preamble preamble;
  if (!read_at(source, 0, &preamble, sizeof preamble, error))
    return false;
  if (preamble.major_version < 1 || preamble.major_version > 3)
    return fail_input(error, "%s is a NumPy file of version %d; the known ones are 1 to 3",
                      source->path, preamble.major_version);
  uint32_t length = 0;
  size_t length_bytes = preamble.major_version == 1 ? 2 : 4;
  if (!read_at(source, sizeof preamble, &length, length_bytes, error))
    return false;
  if (length > NPY_MAX_HEADER_BYTES)
    return fail_input(error, "%s has a damaged NumPy header", source->path);
  char header[NPY_MAX_HEADER_BYTES + 1] = "";
  uint64_t header_start = sizeof preamble + length_bytes;
  *layout = (struct token_layout){.format = "npy", .header_bytes = header_start + length};
  return read_at(source, header_start, header, length, error) &&
         parse_npy_header(source->path, header, layout, error) &&
         check_description(source, layout, "its header", error);
}

static bool read_raw(const struct token_source *source, struct token_layout *layout,
                     struct error *error) {
  struct detected_content detected;
  if (!token_autodetect(source->fd, source->path, source->bytes, source->vocabulary, &detected,
                        error))
    return false;
  if (detected.other_kind)
    return fail_input(error,
                      "%s is %s, not a token file; give a .npy file of token ids, or raw ids",
                      source->path, detected.other_kind);
  bool given = source->dtype != TOKEN_DTYPE_UNSET;
  struct id_type type = dtypes[given ? source->dtype : TOKEN_UINT16];
  *layout = (struct token_layout){.format = "raw",
                                  .type = type,
                                  .count = source->bytes / type.bytes,
                                  .looks_wider = detected.id_bytes > type.bytes};
  if (layout->looks_wider && !given)
    return fail_input(error,
                      "%s has no header, and its ids look %" PRIu64
                      " bits wide; set data.dtype=%s, or data.dtype=uint16 if they are not",
                      source->path, 8 * detected.id_bytes,
                      detected.id_bytes == 8 ? "int64" : "uint32");
  if (source->bytes % type.bytes != 0)
    return fail_input(error,
                      "%s is truncated, or data.dtype is wrong: raw %s tokens cannot fill %" PRIu64
                      " bytes",
                      source->path, type_name(type).text, source->bytes);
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

bool token_format_read(const struct token_source *source, struct token_layout *layout,
                       struct error *error) {
  char start[8] = "";
  int32_t llmc_magic = 0;
  if (!read_at(source, 0, start, min_u64(source->bytes, sizeof start - 1), error))
    return false;
  memcpy(&llmc_magic, start, sizeof llmc_magic);
  if (llmc_magic == LLMC_GPT2_MAGIC || llmc_magic == LLMC_LLAMA_MAGIC)
    return read_llmc(source, layout, error);
  if (text_starts_with(start, "\x93NUMPY"))
    return read_npy(source, layout, error);
  if (text_starts_with(start, "LITPKDS"))
    return read_litgpt(source, layout, error);
  struct path index = with_ending(source->path, ".idx");
  if (text_ends_with(source->path, ".bin") && path_exists(index.text))
    return read_megatron(source, index.text, layout, error);
  return read_raw(source, layout, error);
}
