#include "run/launch/mpi_scratch.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

#include "base/numbers.h"
#include "base/random.h"
#include "base/text.h"

#define SHARED_MEMORY "/dev/shm"
#define NAME_START "trainmem."

/* Open MPI 4.1 calls its shared-memory transport vader, and 5 calls it sm. */
static const char *const backing_variables[] = {"OMPI_MCA_btl_vader_backing_directory",
                                                "OMPI_MCA_btl_sm_backing_directory"};

/* Anyone can make a name in these places, so only a real folder of this user's is ours. */
static bool is_our_folder(const char *name) {
  struct stat status;
  return lstat(name, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid();
}

static bool make_folder(const char *name) {
  mkdir(name, 0700);
  return is_our_folder(name);
}

/* Removes our folders in `parent` whose names begin with `prefix`, except for the path `spared`. */
static void remove_folders(const char *parent, const char *prefix, const char *spared) {
  struct error ignored;
  DIR *listing = opendir(parent);
  if (!listing)
    return;
  for (const struct dirent *entry = NULL; (entry = readdir(listing));) {
    struct path path = path_join(parent, entry->d_name);
    if (text_starts_with(entry->d_name, prefix) && strcmp(path.text, spared) != 0 &&
        is_our_folder(path.text))
      folder_remove_tree(path.text, &ignored);
  }
  closedir(listing);
}

void mpi_scratch_clear(const struct mpi_scratch *scratch) {
  remove_folders(SHARED_MEMORY, scratch->prefix, "");
  remove_folders(scratch->temporary_folder.text, scratch->prefix, "");
}

/* The inode tells apart containers that share /dev/shm and have the same path. */
void mpi_scratch_open(struct mpi_scratch *scratch, const char *folder) {
  struct path real = {""};
  struct stat status = {0};
  size_t size = sizeof scratch->temporary_folder.text;
  if (uv_os_tmpdir(scratch->temporary_folder.text, &size) != 0)
    scratch->temporary_folder = path_join("", "/tmp");
  if (!realpath(folder, real.text))
    real = path_absolute(folder);
  stat(real.text, &status);
  uint64_t id = random_at(hash_bytes(real.text, strlen(real.text)), status.st_ino);
  text_format(scratch->prefix, sizeof scratch->prefix, NAME_START "%016" PRIx64 ".", id);
  mpi_scratch_clear(scratch);
}

static bool has_our_name(const char *backing_folder) {
  return backing_folder && text_starts_with(backing_folder, SHARED_MEMORY "/" NAME_START);
}

static bool user_chose_backing_folder(void) {
  for (size_t i = 0; i < COUNT_OF(backing_variables); i++) {
    const char *folder = getenv(backing_variables[i]);
    if (folder && !has_our_name(folder))
      return true;
  }
  return false;
}

/* With NULL, Open MPI goes back to its own default. */
static void set_backing_folder(const char *folder) {
  for (size_t i = 0; i < COUNT_OF(backing_variables); i++) {
    if (folder)
      setenv(backing_variables[i], folder, 1);
    else
      unsetenv(backing_variables[i]);
  }
}

void mpi_scratch_prepare(const struct mpi_scratch *scratch, unsigned launch) {
  char name[sizeof scratch->prefix + 32];
  text_format(name, sizeof name, "%s%d-%u", scratch->prefix, (int)getpid(), launch);
  struct path temporary = path_join(scratch->temporary_folder.text, name);
  struct path backing = path_join(SHARED_MEMORY, name);
  bool made = make_folder(temporary.text);
  setenv("TMPDIR", made ? temporary.text : scratch->temporary_folder.text, 1);
  if (!user_chose_backing_folder())
    set_backing_folder(make_folder(backing.text) ? backing.text : NULL);
}

void mpi_scratch_rank_begin(void) {
  const char *folder = getenv(backing_variables[0]);
  if (!has_our_name(folder))
    return;
  const char *name = strrchr(folder, '/') + 1;
  const char *last_dot = strrchr(name, '.');
  char prefix[64];
  if (last_dot && last_dot > name + strlen(NAME_START)) {
    text_format(prefix, sizeof prefix, "%.*s", (int)(last_dot + 1 - name), name);
    remove_folders(SHARED_MEMORY, prefix, folder);
  }
  if (!make_folder(folder))
    set_backing_folder(NULL);
}

/* The folder is empty, and so is removed, only when the host's last rank leaves. */
void mpi_scratch_rank_end(void) {
  const char *folder = getenv(backing_variables[0]);
  if (has_our_name(folder))
    rmdir(folder);
}
