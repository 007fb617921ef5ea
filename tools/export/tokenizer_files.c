#include "tools/export/tokenizer_files.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "workload/model/shape.h"

#define MAX_FILE_BYTES (256 * MIB)

/* A folder has a tokenizer if it has one of the vocabularies. */
static const char *const vocabularies[] = {"tokenizer.json", "tokenizer.model", "vocab.json",
                                           "tekken.json", NULL};
static const char *const companions[] = {
    "merges.txt",          "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
    "chat_template.jinja", "chat_template.json",    "generation_config.json",  NULL};

static bool has_tokenizer(const char *folder) {
  for (const char *const *name = vocabularies; folder[0] && *name; name++)
    if (path_exists(path_join(folder, *name).text))
      return true;
  return false;
}

static struct path folder_of(const char *name) {
  return !name[0] || path_is_folder(name) ? path_join("", name) : path_parent(name);
}

/* It copies contents and never links, since the files of Hugging Face's cache are links. */
static bool copy_file(const char *from, const char *to, struct error *error) {
  char *text = NULL;
  size_t bytes = 0;
  struct atomic_file file;
  bool ok = file_read_all(from, MAX_FILE_BYTES, &text, &bytes, error) &&
            atomic_file_open(&file, to, false, error);
  if (ok) {
    bool written = file_write(file.fd, to, text, bytes, error);
    ok = atomic_file_commit(&file, written, error);
  }
  free(text);
  return ok;
}

static bool copy_present(const char *const *list, const char *from, const char *to, json_t *names,
                         struct error *error) {
  for (const char *const *name = list; *name; name++) {
    struct path source = path_join(from, *name);
    if (!path_exists(source.text))
      continue;
    if (!copy_file(source.text, path_join(to, *name).text, error))
      return false;
    json_array_append_new(names, json_string(*name));
  }
  return true;
}

bool tokenizer_files_copy(const json_t *scenario, const char *to, json_t *names,
                          struct error *error) {
  const char *weights = json_text_at(scenario, "weights");
  struct path from = folder_of(path_exists(weights) ? weights : "");
  if (!has_tokenizer(from.text))
    from = folder_of(shape_config_file(json_text_at(scenario, "model")).text);
  if (!has_tokenizer(from.text))
    return true;
  return copy_present(vocabularies, from.text, to, names, error) &&
         copy_present(companions, from.text, to, names, error);
}
