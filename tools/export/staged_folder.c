#include "tools/export/staged_folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include "report/folder/output_folder.h"

static bool refuse_entry(void *target, const char *name, struct error *error) {
  return fail_input(error, "--out: %s is not empty (%s is there); name a new folder",
                    (char *)target, name);
}

static struct path without_final_slashes(const char *name) {
  struct path path = path_join("", name);
  for (size_t length = strlen(path.text); length > 1 && path.text[length - 1] == '/'; length--)
    path.text[length - 1] = '\0';
  return path;
}

bool staged_folder_open(struct staged_folder *folder, const char *target, struct error *error) {
  *folder = (struct staged_folder){.target = without_final_slashes(target)};
  char *name = folder->target.text;
  folder->existed = lstat(name, &(struct stat){0}) == 0;
  if (folder->existed && !path_is_folder(name))
    return fail_input(error, "--out: %s is not a folder; name another", name);
  if (!output_folder_check_writable(name, "--out: ", error) ||
      !folder_each_name(name, refuse_entry, name, error))
    return false;
  /* A folder that exists may be a mount point, a link or the working folder, so it is filled and
   * not replaced. */
  if (!text_format(folder->staging.text, sizeof folder->staging.text, "%s%s.%d.part", name,
                   folder->existed ? "/export" : "", (int)getpid()))
    return fail_input(error, "--out: the name is too long");
  if (!folder_make(path_parent(folder->staging.text).text, error))
    return false;
  return mkdir(folder->staging.text, 0777) == 0 || fail_write(error, folder->staging.text);
}

static bool move_up(void *context, const char *name, struct error *error) {
  const struct staged_folder *folder = context;
  struct path to = path_join(folder->target.text, name);
  if (path_exists(to.text))
    return fail_system(error, "%s appeared during the export; name a new folder", to.text);
  return rename(path_join(folder->staging.text, name).text, to.text) == 0 ||
         fail_write(error, to.text);
}

static bool publish(const struct staged_folder *folder, struct error *error) {
  const char *staging = folder->staging.text;
  const char *target = folder->target.text;
  if (folder->existed)
    return folder_each_name(staging, move_up, (void *)folder, error) && folder_sync(target, error);
  if (!folder_sync(staging, error))
    return false;
  if (rename(staging, target) != 0)
    return fail_write(error, target);
  return folder_sync(path_parent(target).text, error);
}

bool staged_folder_commit(const struct staged_folder *folder, bool complete, struct error *error) {
  bool published = complete && publish(folder, error);
  folder_remove_tree(folder->staging.text, &(struct error){0});
  return published;
}
