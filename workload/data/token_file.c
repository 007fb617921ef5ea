#include "workload/data/token_file.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/heap.h"
#include "base/numbers.h"
#include "base/random.h"
#include "base/text.h"

enum { CHECKED_TOKENS = 1 << 24, CHECK_CHUNK = 1 << 14, READ_CHUNK_BYTES = 1 << 15 };
enum { PHRASES = 32, PHRASE_TOKENS = 16, SYMBOLS = 96 };

/* Only the first shard stays open, since a folder may have more shards than a process may have
 * descriptors. */
static bool add_shard(struct token_file *file, const char *path, struct error *error) {
  struct token_shard added = {.path = heap_check(strdup(path)), .first = file->count};
  ARRAY_APPEND(file->shards, file->shard_count, added);
  struct token_shard *shard = &file->shards[file->shard_count - 1];
  if (!file_open(path, &shard->fd, &shard->bytes, error))
    return false;
  bool ok = token_format_read(shard, file->dtype, file->vocabulary, error);
  if (file->fd < 0)
    file->fd = shard->fd;
  else
    close(shard->fd);
  file->format = file->shards[0].format;
  file->count += shard->count;
  file->looks_wider |= shard->looks_wider;
  if (ok && strcmp(shard->format, file->format) != 0)
    return fail_input(error,
                      "the shards of a folder must have one format, but %s is %s and %s is %s",
                      file->shards[0].path, file->format, path, shard->format);
  return ok;
}

/* The roles of entries, most likely first. The first role that any entry has gives the shards. */
enum role {
  ROLE_SHARD,
  ROLE_HELD_OUT_SHARD,
  ROLE_OTHER_FILE,
  ROLE_HELD_OUT_OTHER_FILE,
  ROLE_SUBFOLDER,
  ROLE_SIDE_ARRAY,
  ROLE_METADATA,
};

struct listing {
  struct token_file *file;
  enum role shard_role;
};

/* `pattern` is a shell pattern, in which @(a|b) means a or b, and ?(a) an optional a. */
static bool matches(const char *name, const char *pattern) {
  return fnmatch(pattern, name, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

/* A pattern for names in which a whole run of letters is one of `words`. */
#define HAS_WORD(words) "?(*[!a-z])@(" words ")?([!a-z]*)"

static enum role role_of(const char *folder, const char *name) {
  if (matches(name, "@(.*|README|LICENSE|_SUCCESS|MD5SUMS|SHA256SUMS)") ||
      matches(name,
              "*.@(idx|index|metadata|json|yaml|yml|toml|pkl|md|txt|log|csv|md5|sha256|py|sh)"))
    return ROLE_METADATA;
  if (path_is_folder(path_join(folder, name).text))
    return ROLE_SUBFOLDER;
  /* Arrays that describe the tokens hold integers too, so only their names tell them apart. */
  if (matches(name, HAS_WORD("offsets|lengths|lens|sizes|mask|masks|labels|indices")) ||
      strstr(name, "idx.") || strstr(name, "index."))
    return ROLE_SIDE_ARRAY;
  bool held_out =
      matches(name, HAS_WORD("val|valid|validation|dev|eval|test|testing|heldout|holdout")) &&
      !matches(name, HAS_WORD("train|training"));
  if (matches(name, "*.@(bin|npy)"))
    return held_out ? ROLE_HELD_OUT_SHARD : ROLE_SHARD;
  return held_out ? ROLE_HELD_OUT_OTHER_FILE : ROLE_OTHER_FILE;
}

static bool find_shard_role(void *context, const char *name, struct error *error) {
  struct listing *listing = context;
  enum role role = role_of(listing->file->path.text, name);
  (void)error;
  if (role < listing->shard_role)
    listing->shard_role = role;
  return true;
}

static bool add_if_shard(void *context, const char *name, struct error *error) {
  struct listing *listing = context;
  enum role role = role_of(listing->file->path.text, name);
  if (role == listing->shard_role)
    return add_shard(listing->file, path_join(listing->file->path.text, name).text, error);
  bool held_out = role == ROLE_HELD_OUT_SHARD || role == ROLE_HELD_OUT_OTHER_FILE;
  struct left_out *left_out = &listing->file->left_out;
  struct name_count *names = held_out ? &left_out->held_out : &left_out->other;
  if (role != ROLE_METADATA && names->count++ == 0)
    text_format(names->example, sizeof names->example, "%s", name);
  return true;
}

static bool add_folder(struct token_file *file, struct error *error) {
  const char *folder = file->path.text;
  struct listing listing = {file, ROLE_METADATA};
  if (!folder_each_name(folder, find_shard_role, &listing, error))
    return false;
  if (listing.shard_role == ROLE_SUBFOLDER)
    return fail_input(error, "%s holds no token files, and its subfolders are not read; name one",
                      folder);
  if (listing.shard_role > ROLE_SUBFOLDER)
    return fail_input(error, "%s holds no token files, such as .bin or .npy shards", folder);
  return folder_each_name(folder, add_if_shard, &listing, error);
}

bool token_file_open(struct token_file *file, const char *path, enum token_dtype dtype,
                     uint64_t vocabulary, struct error *error) {
  *file = (struct token_file){.fd = -1, .dtype = dtype, .vocabulary = vocabulary};
  if (!path[0]) {
    file->format = "built-in";
    file->count = UINT64_C(1) << 48;
    return true;
  }
  file->path = token_format_data_path(path);
  if (path_is_folder(file->path.text))
    return add_folder(file, error);
  return add_shard(file, file->path.text, error);
}

void token_file_abandon(const struct token_file *file) {
  file->shards[0].abandoned = true;
}

void token_file_close(struct token_file *file) {
  if (!file->shards || file->shards[0].abandoned)
    return;
  if (file->fd >= 0)
    close(file->fd);
  for (size_t i = 0; i < file->shard_count; i++)
    free(file->shards[i].path);
  free(file->shards);
  file->shards = NULL;
}

static uint32_t built_in_token(uint64_t key, uint64_t position, uint64_t vocabulary) {
  uint64_t phrase = random_at(key, position / PHRASE_TOKENS) % PHRASES;
  uint64_t symbol = random_at(key + 1, phrase * PHRASE_TOKENS + position % PHRASE_TOKENS) % SYMBOLS;
  return (uint32_t)(random_at(key + 2, symbol) % vocabulary);
}

/* Multiplying by a prime scatters the popular rows over the table, as hashing ids does. */
static uint32_t built_in_row(uint64_t key, uint64_t position, const struct zipf *rows) {
  struct random random = {random_at(key, position), 0};
  return (uint32_t)(zipf_draw(rows, &random) * UINT64_C(2654435761) % rows->count);
}

/* A negative id comes back sign-extended, and so larger than any vocabulary. */
static uint64_t decode_id(const uint8_t *stored, struct id_type type) {
  uint8_t top_byte = stored[type.big_endian ? 0 : type.bytes - 1];
  uint64_t id = type.is_signed && top_byte >= 0x80 ? UINT64_MAX : 0;
  for (uint64_t i = 0; i < type.bytes; i++)
    id = id << 8 | stored[type.big_endian ? i : type.bytes - 1 - i];
  return id;
}

static bool refuse_id(const struct token_file *file, const struct token_shard *shard,
                      uint64_t position, uint64_t id, struct error *error) {
  bool negative = shard->type.is_signed && id > INT64_MAX;
  bool raw = strcmp(shard->format, "raw") == 0;
  return fail_input(error,
                    "%s: token %s%" PRIu64 " at position %" PRIu64
                    " is outside the model's vocabulary of %" PRIu64
                    "; use the model that the text was tokenised for%s",
                    shard->path, negative ? "-" : "", negative ? -id : id, position,
                    file->vocabulary, raw ? ", and check data.dtype" : "");
}

/* `first` counts from the start of the shard. */
static bool read_ids(const struct token_file *file, const struct token_shard *shard, uint64_t first,
                     uint64_t count, uint32_t *out, struct error *error) {
  uint8_t stored[READ_CHUNK_BYTES];
  struct id_type type = shard->type;
  for (uint64_t done = 0; done < count;) {
    uint64_t chunk = min_u64(count - done, sizeof stored / type.bytes);
    uint64_t offset = shard->header_bytes + (first + done) * type.bytes;
    if (!file_read_at(shard->fd, shard->path, offset, stored, chunk * type.bytes, error))
      return false;
    for (uint64_t i = 0; i < chunk; i++) {
      uint64_t id = decode_id(stored + i * type.bytes, type);
      if (id >= file->vocabulary)
        return refuse_id(file, shard, first + done + i, id, error);
      out[done + i] = (uint32_t)id;
    }
    done += chunk;
  }
  return true;
}

/* For bsearch(): whether a position comes before a shard, in it or after it. */
static int compare_position(const void *key, const void *element) {
  uint64_t position = *(const uint64_t *)key;
  const struct token_shard *shard = element;
  return position < shard->first ? -1 : position - shard->first >= shard->count;
}

bool token_file_read(const struct token_file *file, uint64_t first, uint64_t count, uint32_t *out,
                     struct error *error) {
  if (file->fd < 0) {
    uint64_t key = random_key(0, PURPOSE_CORPUS, 0);
    for (uint64_t i = 0; i < count; i++)
      out[i] = file->rows.count ? built_in_row(key, first + i, &file->rows)
                                : built_in_token(key, first + i, file->vocabulary);
    return true;
  }
  if (first + count > file->count)
    return fail_input(error, "%s ends before token %" PRIu64, file->path.text, first + count);
  bool ok = true;
  for (uint64_t at = first; ok && at < first + count;) {
    const struct token_shard *found =
        bsearch(&at, file->shards, file->shard_count, sizeof *found, compare_position);
    struct token_shard shard = *found;
    uint64_t taken = min_u64(first + count, shard.first + shard.count) - at;
    bool reopens = found != file->shards;
    if (reopens && !file_open(shard.path, &shard.fd, &shard.bytes, error))
      return false;
    ok = read_ids(file, &shard, at - shard.first, taken, out + (at - first), error);
    if (reopens)
      close(shard.fd);
    at += taken;
  }
  return ok;
}

bool token_file_check(const struct token_file *file, struct error *error) {
  uint32_t chunk[CHECK_CHUNK];
  uint64_t count = file->fd < 0 ? 0 : min_u64(file->count, CHECKED_TOKENS);
  for (uint64_t first = 0; first < count; first += CHECK_CHUNK)
    if (!token_file_read(file, first, min_u64(CHECK_CHUNK, count - first), chunk, error))
      return false;
  return true;
}
