#include "base/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <ftw.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/heap.h"
#include "base/text.h"
#include "base/units.h"

struct path path_join(const char *folder, const char *name) {
  struct path path;
  bool alone = name[0] == '/' || folder[0] == '\0';
  const char *slash = alone || text_ends_with(folder, "/") ? "" : "/";
  if (!text_format(path.text, sizeof path.text, "%s%s%s", alone ? "" : folder, slash, name))
    path.text[0] = '\0';
  return path;
}

struct path path_absolute(const char *name) {
  struct path here;
  while (text_starts_with(name, "./") && name[2] != '/')
    name += 2;
  return path_join(getcwd(here.text, sizeof here.text) ? here.text : "", name);
}

struct path path_parent(const char *name) {
  struct path path = path_absolute(name);
  char *slash = strrchr(path.text, '/');
  if (slash)
    slash[slash == path.text] = '\0';
  return path;
}

struct path path_nearest_existing(const char *name) {
  struct path nearest = path_absolute(name);
  while (nearest.text[0] && !path_exists(nearest.text))
    nearest = path_parent(nearest.text);
  return nearest;
}

bool path_exists(const char *name) {
  return access(name, F_OK) == 0;
}

bool path_is_folder(const char *name) {
  struct stat status;
  return stat(name, &status) == 0 && S_ISDIR(status.st_mode);
}

bool folder_make(const char *name, struct error *error) {
  struct path path = path_join(name, "");
  for (char *slash = strchr(path.text, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    if (slash != path.text && mkdir(path.text, 0777) != 0 && errno != EEXIST)
      return fail_system(error, "cannot make the folder %s: %s", path.text, strerror(errno));
    *slash = '/';
  }
  return path_is_folder(name) || fail_input(error, "%s is not a folder", name);
}

static int remove_entry(const char *name, const struct stat *status, int kind, struct FTW *walk) {
  (void)status;
  (void)kind;
  (void)walk;
  return remove(name);
}

bool folder_remove_tree(const char *name, struct error *error) {
  enum { OPEN_FOLDERS = 8 };
  return nftw(name, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT) == 0 ||
         fail_system(error, "cannot remove %s: %s", name, strerror(errno));
}

bool folder_sync(const char *name, struct error *error) {
  int fd = open(name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  /* Some file systems cannot sync a folder, and have no need to. */
  bool ok = (fd >= 0 && (fsync(fd) == 0 || errno == EINVAL)) || fail_write(error, name);
  if (fd >= 0)
    close(fd);
  return ok;
}

bool folder_each_name(const char *folder, name_visitor *visit, void *context, struct error *error) {
  struct dirent **entries = NULL;
  int count = scandir(folder, &entries, NULL, versionsort);
  bool ok = count >= 0 || errno == ENOENT || fail_read(error, folder);
  for (int i = 0; i < count; i++) {
    const char *name = entries[i]->d_name;
    ok = ok && (strcmp(name, ".") == 0 || strcmp(name, "..") == 0 || visit(context, name, error));
    free(entries[i]);
  }
  free(entries);
  return ok;
}

bool folder_remove_matching(const char *folder, const char *pattern, struct error *error) {
  DIR *entries = opendir(folder);
  if (!entries)
    return errno == ENOENT || fail_read(error, folder);
  for (const struct dirent *entry = readdir(entries); entry; entry = readdir(entries))
    if (fnmatch(pattern, entry->d_name, FNM_EXTMATCH) == 0)
      unlinkat(dirfd(entries), entry->d_name, 0);
  closedir(entries);
  return true;
}

uint64_t file_size(const char *name) {
  struct stat status;
  return stat(name, &status) == 0 ? (uint64_t)status.st_size : 0;
}

bool file_read_all(const char *name, size_t limit, char **text, size_t *bytes,
                   struct error *error) {
  FILE *file = fopen(name, "rbe");
  if (!file)
    return fail_read(error, name);
  *text = heap_malloc(limit + 1); /* pages past the file's end are never touched */
  *bytes = fread(*text, 1, limit + 1, file);
  bool ok = true;
  if (ferror(file))
    ok = fail_read(error, name);
  else if (*bytes > limit)
    ok = fail_input(error, "%s is larger than the limit of %s", name, show_exact_size(limit).text);
  else
    (*text)[*bytes] = '\0';
  fclose(file);
  if (!ok) {
    free(*text);
    *text = NULL;
  }
  return ok;
}

bool file_open(const char *name, int *fd, uint64_t *bytes, struct error *error) {
  struct stat status;
  *fd = open(name, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a FIFO would otherwise block here */
  if (*fd < 0)
    return fail_read(error, name);
  if (fstat(*fd, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(*fd);
    *fd = -1;
    return fail_input(error, "%s is not a regular file", name);
  }
  *bytes = (uint64_t)status.st_size;
  return true;
}

bool file_read_at(int fd, const char *name, uint64_t offset, void *out, size_t bytes,
                  struct error *error) {
  for (size_t done = 0; done < bytes;) {
    ssize_t got = pread(fd, (char *)out + done, bytes - done, (off_t)(offset + done));
    if (got == 0)
      return fail_input(error, "%s is truncated: it ends before byte %" PRIu64, name,
                        offset + bytes);
    if (got < 0 && errno != EINTR)
      return fail_system(error, "cannot read %s: %s", name, strerror(errno));
    done += got > 0 ? (size_t)got : 0;
  }
  return true;
}

bool file_classify_read_error(struct error *error) {
  bool lost = errno == ENOENT || errno == ENOTDIR || errno == EIO || errno == EBADMSG;
  error->code = lost ? CODE_CORRUPT : CODE_SYSTEM;
  return false;
}

bool file_write(int fd, const char *name, const void *data, size_t bytes, struct error *error) {
  for (size_t done = 0; done < bytes;) {
    ssize_t put = write(fd, (const char *)data + done, bytes - done);
    if (put < 0 && errno != EINTR)
      return fail_write(error, name);
    done += put > 0 ? (size_t)put : 0;
  }
  return true;
}

bool atomic_file_open(struct atomic_file *file, const char *name, bool skip_sync,
                      struct error *error) {
  *file = (struct atomic_file){.name = path_join("", name), .skip_sync = skip_sync};
  text_format(file->temporary.text, PATH_MAX, "%s.%d.part", name, (int)getpid());
  file->out = fopen(file->temporary.text, "we");
  if (!file->out)
    return fail_write(error, name);
  file->fd = fileno(file->out);
  return true;
}

bool atomic_file_commit(struct atomic_file *file, bool complete, struct error *error) {
  const char *name = file->name.text;
  bool ok = complete;
  if (ok && (fflush(file->out) != 0 || ferror(file->out)))
    ok = fail_write(error, name);
  if (ok && !file->skip_sync && fdatasync(file->fd) != 0)
    ok = fail_write(error, name);
  if (fclose(file->out) != 0 && ok)
    ok = fail_write(error, name);
  if (ok && rename(file->temporary.text, name) != 0)
    ok = fail_write(error, name);
  if (!ok)
    unlink(file->temporary.text);
  return ok;
}

bool file_each_line_from(const char *name, uint64_t offset, line_visitor *visit, void *context,
                         struct error *error) {
  FILE *file = fopen(name, "re");
  if (!file)
    return fail_read(error, name);
  char *line = NULL;
  size_t capacity = 0;
  bool ok = offset == 0 || fseeko(file, (off_t)offset, SEEK_SET) == 0 || fail_read(error, name);
  for (uint64_t number = 1; ok && getline(&line, &capacity, file) > 0; number++) {
    size_t bom_bytes = number == 1 && text_starts_with(line, "\xef\xbb\xbf") ? 3 : 0;
    ok = visit(context, line + bom_bytes, error) ||
         fail_within(error, "%s:%" PRIu64 ": ", name, number);
  }
  ok = ok && (!ferror(file) || fail_read(error, name));
  free(line);
  fclose(file);
  return ok;
}

bool file_each_line(const char *name, line_visitor *visit, void *context, struct error *error) {
  return file_each_line_from(name, 0, visit, context, error);
}
