#include "memory/tier/tier_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/heap.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "memory/host/host.h"

#define MAGIC "trainmem scratch memory 1\n"

/* A lock is retried for a while, because ranks briefly outlive a killed launcher. */
enum { LOCK_TRIES = 30, LOCK_PAUSE_US = 100000 };

struct header {
  char magic[32];
  uint64_t was_missing, was_bytes; /* the state to restore */
  uint64_t used_bytes;
};

static struct path name_of(const char *path, const char *host) {
  char name[96];
  text_format(name, sizeof name, "trainmem-%s.tier", host);
  return path_is_folder(path) ? path_join(path, name) : path_join("", path);
}

/* The size of a DAX device, or 0 for any other device. */
static uint64_t dax_bytes(dev_t device) {
  char folder[64];
  struct path subsystem;
  text_format(folder, sizeof folder, "/sys/dev/char/%u:%u", major(device), minor(device));
  bool is_dax = realpath(path_join(folder, "subsystem").text, subsystem.text) &&
                text_ends_with(subsystem.text, "/dax");
  return is_dax ? host_read_figure(folder, "size", "", 0) : 0;
}

/* The kind is checked first, because merely opening other kinds of device can have side effects. */
static bool open_file(struct tier_file *file, struct path name, int flags, struct error *error) {
  struct stat status = {.st_mode = S_IFREG};
  stat(name.text, &status);
  *file = (struct tier_file){.name = name, .is_device = S_ISCHR(status.st_mode)};
  file->size_bytes = file->is_device ? dax_bytes(status.st_rdev) : (uint64_t)status.st_size;
  if (file->is_device ? file->size_bytes == 0 : !S_ISREG(status.st_mode))
    return fail_input(error, "%s is not a file, a folder or a DAX device", name.text);
  file->fd = open(name.text, O_RDWR | O_CLOEXEC | flags, 0600);
  file->opened = file->fd >= 0;
  return file->opened || fail_input(error, "cannot open %s: %s", name.text, strerror(errno));
}

static void close_file(struct tier_file *file) {
  if (file->opened)
    close(file->fd);
  file->opened = false;
}

/* Returns false only if another process is in the way: some file systems have no locks. */
static bool lock(const struct tier_file *file, short type) {
  return fcntl(file->fd, F_OFD_SETLK, &(struct flock){.l_type = type}) == 0 ||
         (errno != EAGAIN && errno != EACCES);
}

/* A device has no read() or write(). The span lies within one of its huge pages. */
static bool transfer(const struct tier_file *file, uint64_t offset, void *data, uint64_t bytes,
                     bool write) {
  if (!file->is_device)
    return (write ? pwrite(file->fd, data, bytes, (off_t)offset)
                  : pread(file->fd, data, bytes, (off_t)offset)) == (ssize_t)bytes;
  void *page =
      mmap(NULL, HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file->fd, (off_t)offset);
  if (page == MAP_FAILED)
    return false;
  memcpy(write ? page : data, write ? data : page, bytes);
  return munmap(page, HUGE_PAGE_BYTES) == 0;
}

static bool read_header(const struct tier_file *file, struct header *header) {
  return transfer(file, 0, header, sizeof *header, false) &&
         memcmp(header->magic, MAGIC, sizeof MAGIC) == 0;
}

static bool check_blank(const struct tier_file *file, uint64_t at, uint64_t end,
                        struct error *error) {
  uint8_t *chunk = heap_malloc(HUGE_PAGE_BYTES);
  bool ok = true;
  for (; ok && at < end; at += HUGE_PAGE_BYTES) {
    off_t data = file->is_device ? (off_t)at : lseek(file->fd, (off_t)at, SEEK_DATA);
    if (data < 0 && errno == ENXIO) /* the rest is a hole */
      break;
    at = data < 0 ? at : (uint64_t)data;
    uint64_t bytes = min_u64(HUGE_PAGE_BYTES, end - min_u64(end, at));
    ok = (transfer(file, at, chunk, bytes, false) ||
          fail_input(error, "cannot read %s: %s", file->name.text, strerror(errno))) &&
         (bytes == 0 || (chunk[0] == 0 && memcmp(chunk, chunk + 1, bytes - 1) == 0) ||
          fail_input(
              error,
              "%s already holds data, which training would overwrite; name a new file, or a folder",
              file->name.text));
  }
  free(chunk);
  return ok;
}

static bool check_room(const char *name, const char *within, uint64_t bytes, struct error *error) {
  struct statvfs system;
  struct stat status = {0};
  stat(name, &status);
  if (statvfs(within, &system) != 0 || system.f_blocks == 0)
    return true;
  uint64_t room = (uint64_t)system.f_bavail * system.f_frsize + (uint64_t)status.st_blocks * 512;
  return bytes <= room ||
         fail_input(error, "%s would need %s, and its file system has %s free; put less in it",
                    name, show_size(bytes).text, show_size(room).text);
}

/* Locks an open file, and gives the header that it is to have. */
static bool get_properties(const struct tier_file *file, uint64_t bytes, struct header *header,
                           struct error *error) {
  for (int tries = 0; !lock(file, F_WRLCK); usleep(LOCK_PAUSE_US))
    if (++tries == LOCK_TRIES)
      return fail_input(error,
                        "%s is in use by another run or host; name another path, or if hosts share "
                        "it, a folder for a file each",
                        file->name.text);
  if (file->is_device && bytes > file->size_bytes)
    return fail_input(error, "%s would need %s, and has %s; put less in it", file->name.text,
                      show_size(bytes).text, show_size(file->size_bytes).text);
  bool scratch = read_header(file, header);
  if (!scratch)
    *header = (struct header){MAGIC, .was_bytes = file->size_bytes};
  uint64_t ours = header->used_bytes;
  header->used_bytes = max_u64(ours, bytes);
  return file->is_device ? check_blank(file, ours, bytes, error)
                         : check_blank(file, ours, file->size_bytes, error) &&
                               check_room(file->name.text, file->name.text, bytes, error);
}

bool tier_file_check(const char *path, const char *host, uint64_t bytes, struct error *error) {
  struct path name = name_of(path, host);
  struct path folder = path_parent(name.text);
  struct tier_file file;
  struct header header;
  bytes += TIER_FILE_HEADER_BYTES;
  if (!path_exists(name.text) && strcmp(folder.text, "/dev") == 0)
    return fail_input(error, "there is no device %s; `daxctl list` shows this machine's",
                      name.text);
  if (!path_exists(name.text))
    return (access(path_join(folder.text, ".").text, W_OK | X_OK) == 0 ||
            fail_input(error, "cannot make a file in %s: %s", folder.text, strerror(errno))) &&
           check_room(name.text, folder.text, bytes, error);
  bool ok = open_file(&file, name, 0, error) && get_properties(&file, bytes, &header, error);
  close_file(&file);
  return ok;
}

/* The file's blocks are allocated now, since a store to a hole in a full disk would be a SIGBUS. */
bool tier_file_claim(struct tier_file *file, const char *path, const char *host, uint64_t bytes,
                     struct error *error) {
  struct path name = name_of(path, host);
  struct header header;
  bool missing = !path_exists(name.text);
  bytes += TIER_FILE_HEADER_BYTES;
  if (!open_file(file, name, missing ? O_CREAT | O_EXCL : 0, error) ||
      !get_properties(file, bytes, &header, error))
    return false;
  header.was_missing |= missing;
  if (!transfer(file, 0, &header, sizeof header, true) ||
      (!file->is_device && (errno = posix_fallocate(file->fd, 0, (off_t)bytes)) != 0))
    return fail_write(error, name.text);
  return lock(file, F_RDLCK);
}

bool tier_file_join(struct tier_file *file, const char *path, const char *host,
                    struct error *error) {
  return open_file(file, name_of(path, host), 0, error) &&
         (lock(file, F_RDLCK) || fail_input(error, "%s is in use by another run", file->name.text));
}

/* Zeroes the device from its end, so that the header survives if this is interrupted. */
static void blank_device(const struct tier_file *file, uint64_t bytes) {
  uint8_t *zeros = heap_calloc(1, HUGE_PAGE_BYTES);
  for (uint64_t pages = bytes / HUGE_PAGE_BYTES; pages > 0; pages--)
    if (!transfer(file, (pages - 1) * HUGE_PAGE_BYTES, zeros, HUGE_PAGE_BYTES, true))
      break;
  free(zeros);
}

/* Restores the file. If this fails, the file is still marked as scratch. */
static bool restore(const struct tier_file *file, const struct header *header) {
  struct stat ours;
  struct stat named;
  if (header->was_missing) /* remove it, unless its name now belongs to another file */
    return fstat(file->fd, &ours) == 0 && lstat(file->name.text, &named) == 0 &&
           ours.st_dev == named.st_dev && ours.st_ino == named.st_ino &&
           unlink(file->name.text) == 0;
  if (file->is_device)
    blank_device(file, min_u64(header->used_bytes, file->size_bytes));
  return file->is_device ||
         (ftruncate(file->fd, 0) == 0 && ftruncate(file->fd, (off_t)header->was_bytes) == 0);
}

void tier_file_leave(struct tier_file *file) {
  struct header header;
  if (file->opened && lock(file, F_UNLCK) && lock(file, F_WRLCK) && read_header(file, &header))
    restore(file, &header);
  close_file(file);
}

void tier_file_clean_up(const char *path, const char *host) {
  struct tier_file file;
  struct error ignored;
  if (open_file(&file, name_of(path, host), 0, &ignored) && !file.is_device)
    tier_file_leave(&file);
  close_file(&file);
}
