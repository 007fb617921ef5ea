#include "workload/data/token_folder.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"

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
  const char *folder;
  enum role shard_role;
  name_visitor *visit;
  void *context;
  struct left_out *left_out;
};

/* Whether one of the name's runs of letters is among `words`, in any case. */
static bool has_word(const char *name, const char *const *words) {
  while (*name) {
    char word[NAME_MAX + 1];
    int length = 0;
    while (isalpha((unsigned char)name[length]))
      length++;
    text_format(word, sizeof word, "%.*s", length, name);
    if (text_find(words, word) >= 0)
      return true;
    name += length > 0 ? length : 1;
  }
  return false;
}

static bool is_held_out(const char *name) {
  static const char *const training[] = {"train", "training", NULL};
  static const char *const held_out[] = {"val",  "valid",   "validation", "dev",     "eval",
                                         "test", "testing", "heldout",    "holdout", NULL};
  return has_word(name, held_out) && !has_word(name, training);
}

/* Arrays that describe the tokens hold integers too, so only their names tell them apart. */
static bool is_side_array(const char *name) {
  static const char *const words[] = {"offsets", "lengths", "lens",    "sizes", "mask",
                                      "masks",   "labels",  "indices", NULL};
  return has_word(name, words) || strstr(name, "idx.") || strstr(name, "index.");
}

static enum role role_of(const char *folder, const char *name) {
  static const char *const shard_endings[] = {".bin", ".npy", NULL};
  static const char *const metadata_endings[] = {
      ".idx", ".index", ".metadata", ".json", ".yaml",   ".yml", ".toml", ".pkl", ".md",
      ".txt", ".log",   ".csv",      ".md5",  ".sha256", ".py",  ".sh",   NULL};
  static const char *const metadata_names[] = {"README",  "LICENSE",    "_SUCCESS",
                                               "MD5SUMS", "SHA256SUMS", NULL};
  const char *dot = strrchr(name, '.');
  const char *ending = dot ? dot : "";
  if (name[0] == '.' || text_find(metadata_endings, ending) >= 0 ||
      text_find(metadata_names, name) >= 0)
    return ROLE_METADATA;
  if (path_is_folder(path_join(folder, name).text))
    return ROLE_SUBFOLDER;
  if (is_side_array(name))
    return ROLE_SIDE_ARRAY;
  if (text_find(shard_endings, ending) >= 0)
    return is_held_out(name) ? ROLE_HELD_OUT_SHARD : ROLE_SHARD;
  return is_held_out(name) ? ROLE_HELD_OUT_OTHER_FILE : ROLE_OTHER_FILE;
}

static bool find_shard_role(void *context, const char *name, struct error *error) {
  struct listing *listing = context;
  enum role role = role_of(listing->folder, name);
  (void)error;
  if (role < listing->shard_role)
    listing->shard_role = role;
  return true;
}

static void count_name(struct name_count *names, const char *name) {
  if (names->count == 0)
    text_format(names->example, sizeof names->example, "%s", name);
  names->count++;
}

static bool visit_if_shard(void *context, const char *name, struct error *error) {
  struct listing *listing = context;
  enum role role = role_of(listing->folder, name);
  if (role == listing->shard_role)
    return listing->visit(listing->context, path_join(listing->folder, name).text, error);
  if (role == ROLE_HELD_OUT_SHARD || role == ROLE_HELD_OUT_OTHER_FILE)
    count_name(&listing->left_out->held_out, name);
  else if (role != ROLE_METADATA)
    count_name(&listing->left_out->other, name);
  return true;
}

bool token_folder_each_shard(const char *folder, name_visitor *visit, void *context,
                             struct left_out *left_out, struct error *error) {
  struct listing listing = {folder, ROLE_METADATA, visit, context, left_out};
  if (!folder_each_name(folder, find_shard_role, &listing, error))
    return false;
  if (listing.shard_role == ROLE_SUBFOLDER)
    return fail_input(error, "%s holds no token files, and its subfolders are not read; name one",
                      folder);
  if (listing.shard_role > ROLE_SUBFOLDER)
    return fail_input(error, "%s holds no token files, such as .bin or .npy shards", folder);
  return folder_each_name(folder, visit_if_shard, &listing, error);
}
