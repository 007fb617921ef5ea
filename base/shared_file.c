#include "base/shared_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"

int shared_file_create(uint64_t bytes, struct error *error) {
  int fd = memfd_create("trainmem", MFD_CLOEXEC);
  if (fd >= 0 && ftruncate(fd, (off_t)arena_file_bytes(bytes)) == 0)
    return fd;
  error_set(error, CODE_SYSTEM, "cannot make memory to share: %s", strerror(errno));
  if (fd >= 0)
    close(fd);
  return -1;
}

struct shared_file shared_file_describe(int fd, uint64_t offset) {
  struct stat status = {0};
  fstat(fd, &status);
  return (struct shared_file){(uint64_t)getpid(), status.st_dev, status.st_ino, fd, offset};
}

bool shared_file_map(struct arena *arena, const struct shared_file *file, bool writable,
                     bool huge_pages, struct error *error) {
  char name[64];
  struct stat status;
  text_format(name, sizeof name, "/proc/%d/fd/%d", (int)file->pid, file->fd);
  /* In another container, that process id may belong to some other process. */
  bool is_same =
      stat(name, &status) == 0 && status.st_dev == file->device && status.st_ino == file->inode;
  int fd = is_same ? open(name, (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC) : -1;
  if (fd < 0)
    return fail_input(error,
                      "a rank cannot open its neighbour's %s; start a host's ranks in one "
                      "container, as one user",
                      name);
  bool ok = arena_map_file(arena, fd, file->offset, writable, huge_pages, error);
  close(fd);
  return ok;
}
