#include "report/folder/folder_lock.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/hostname.h"
#include "base/text.h"
#include "report/folder/output_folder.h"

/* A killed process keeps its locks until its memory has been freed, so keep trying for 3 s. */
enum { TRIES = 150, PAUSE_US = 20000 };

enum attempt { TAKEN, BUSY, FAILED };

/* The owner takes an fcntl() lock, since flock() covers one host on some cluster file systems. */
static const struct flock whole_file = {.l_type = F_WRLCK, .l_whence = SEEK_SET};

static struct path link_of(const char *lock_file) {
  struct path link = path_join("", lock_file);
  text_append(link.text, sizeof link.text, ".held");
  return link;
}

/* The link's target is "HOST:PID". Only that host can tell whether the process is gone, so other
 * hosts take it to be alive. */
static bool link_is_live(const char *link) {
  char target[HOST_NAME_MAX + 32] = "";
  if (readlink(link, target, sizeof target - 1) < 0)
    return false;
  char *colon = strrchr(target, ':');
  if (!colon)
    return true;
  *colon = '\0';
  pid_t pid = (pid_t)strtol(colon + 1, NULL, 10);
  bool gone = strcmp(target, hostname_get().text) == 0 && kill(pid, 0) != 0 && errno == ESRCH;
  return !gone;
}

/* Locks by making a symbolic link, which is atomic on every file system. A stale link is removed,
 * so that the next attempt can succeed. */
static enum attempt try_link(struct folder_lock *lock, struct error *error) {
  struct path link = link_of(lock->file.text);
  char target[HOST_NAME_MAX + 32];
  text_format(target, sizeof target, "%s:%d", hostname_get().text, (int)getpid());
  lock->by_link = true;
  if (symlink(target, link.text) == 0)
    return TAKEN;
  if (errno != EEXIST) {
    error_set(error, CODE_SYSTEM, "cannot lock %s: %s", link.text, strerror(errno));
    return FAILED;
  }
  if (!link_is_live(link.text))
    unlink(link.text);
  return BUSY;
}

static bool open_file(struct folder_lock *lock, struct error *error) {
  const int flags = O_RDWR | O_CLOEXEC | O_NOFOLLOW;
  if (!folder_make(path_parent(lock->file.text).text, error))
    return false;
  lock->fd = open(lock->file.text, flags | O_CREAT | O_EXCL, 0666);
  lock->made_file = lock->fd >= 0;
  if (lock->fd < 0 && errno == EEXIST)
    lock->fd = open(lock->file.text, flags);
  return lock->fd >= 0 || fail_write(error, lock->file.text);
}

static void close_file(struct folder_lock *lock) {
  if (lock->fd >= 0)
    close(lock->fd);
  lock->fd = -1;
}

/* An owner whose command was refused removes the lock file, and a lock on a removed file keeps
 * nobody out. */
static bool is_still_linked(const struct folder_lock *lock) {
  struct stat opened;
  struct stat named;
  return fstat(lock->fd, &opened) == 0 && stat(lock->file.text, &named) == 0 &&
         opened.st_ino == named.st_ino;
}

static enum attempt try_lock(struct folder_lock *lock, struct error *error) {
  if (lock->fd < 0 && !open_file(lock, error)) {
    bool removed_meanwhile = errno == ENOENT;
    return removed_meanwhile ? BUSY : FAILED;
  }
  if (fcntl(lock->fd, F_OFD_SETLK, &whole_file) != 0)
    return errno == EAGAIN || errno == EACCES ? BUSY : try_link(lock, error);
  if (is_still_linked(lock))
    return TAKEN;
  close_file(lock);
  return BUSY;
}

static struct timespec modified_at(const char *name) {
  struct stat status = {0};
  stat(name, &status);
  return status.st_mtim;
}

static bool refuse_busy(const struct folder_lock *lock, const char *folder, struct error *error) {
  bool of_sweep = text_ends_with(lock->file.text, SWEEP_LOCK_FILE);
  error_set(error, CODE_BAD_INPUT, "--out: %s in %s; wait for it, stop it, or name another folder",
            of_sweep ? "a sweep is running" : "a run or campaign is still going", folder);
  if (lock->by_link)
    text_append(error->message, sizeof error->message,
                ". This file system has no locks, so if that one was killed, remove %s",
                link_of(lock->file.text).text);
  return false;
}

/* An owner that exits normally touches the lock file. If that happens during the wait, the owner
 * was not a killed process on its way out, so this command is a duplicate and is refused. */
static bool acquire(struct folder_lock *lock, const char *folder, struct error *error) {
  enum attempt attempt = try_lock(lock, error);
  struct timespec before = modified_at(lock->file.text);
  for (int tries = 1; attempt == BUSY && tries < TRIES; tries++) {
    usleep(PAUSE_US);
    attempt = try_lock(lock, error);
  }
  if (attempt != TAKEN) {
    close_file(lock);
    return attempt == BUSY ? refuse_busy(lock, folder, error) : false;
  }
  lock->held = true;
  struct timespec after = modified_at(lock->file.text);
  bool touched = before.tv_sec != after.tv_sec || before.tv_nsec != after.tv_nsec;
  bool worked_meanwhile = touched && !lock->made_file;
  if (!worked_meanwhile && folder_lock_await_ranks(folder))
    return true;
  folder_lock_release(lock, false);
  lock->by_link = false;
  return refuse_busy(lock, folder, error);
}

/* Makes a new runs/TIMESTAMP, and sets `folder` to its path. */
static bool make_new_folder(struct path *folder, struct error *error) {
  char stamp[32];
  struct tm parts;
  time_t now = time(NULL);
  strftime(stamp, sizeof stamp, RUNS_FOLDER "/%Y%m%d-%H%M%S", localtime_r(&now, &parts));
  if (!folder_make(RUNS_FOLDER, error))
    return false;
  text_format(folder->text, sizeof folder->text, "%s", stamp);
  for (int suffix = 2; mkdir(folder->text, 0777) != 0; suffix++) {
    if (errno != EEXIST)
      return fail_system(error, "cannot make the folder %s: %s", folder->text, strerror(errno));
    text_format(folder->text, sizeof folder->text, "%s-%d", stamp, suffix);
  }
  return true;
}

bool folder_lock_take(struct folder_lock *lock, struct path *folder, const char *lock_file,
                      struct error *error) {
  const char *wanted = folder->text[0] ? folder->text : RUNS_FOLDER;
  struct path file_folder = path_parent(path_join(wanted, lock_file).text);
  *lock = (struct folder_lock){.fd = -1, .ancestor = path_nearest_existing(file_folder.text)};
  if (!output_folder_check_writable(file_folder.text, "--out: ", error))
    return false;
  if (!folder->text[0] && !make_new_folder(folder, error))
    return false;
  lock->file = path_join(folder->text, lock_file);
  return acquire(lock, folder->text, error);
}

static void remove_what_was_made(const struct folder_lock *lock) {
  unlink(lock->file.text);
  struct path folder = path_parent(lock->file.text);
  while (strlen(folder.text) > strlen(lock->ancestor.text)) {
    rmdir(folder.text); /* fails, as it should, if the folder holds anything else */
    folder = path_parent(folder.text);
  }
}

void folder_lock_release(struct folder_lock *lock, bool used) {
  if (!lock->held)
    return;
  if (used)
    futimens(lock->fd, NULL);
  if (lock->by_link)
    unlink(link_of(lock->file.text).text);
  if (!used && lock->made_file)
    remove_what_was_made(lock);
  close_file(lock);
  lock->held = false;
}

int folder_lock_join(const char *folder) {
  int fd = open(path_join(folder, RANKS_LOCK_FILE).text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (fd >= 0)
    flock(fd, LOCK_SH);
  return fd;
}

/* NFS gives an exclusive lock only on a file that is open for writing, but `trainmem status` may
 * have no right to write, so the mode depends on access(). */
static bool ranks_are_alive(const char *folder) {
  struct path file = path_join(folder, RANKS_LOCK_FILE);
  int fd = open(file.text, (access(file.text, W_OK) == 0 ? O_RDWR : O_RDONLY) | O_CLOEXEC);
  if (fd < 0)
    return false;
  bool alive = flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  close(fd);
  return alive;
}

bool folder_lock_await_ranks(const char *folder) {
  for (int tries = 0; tries < TRIES; tries++) {
    if (!ranks_are_alive(folder))
      return true;
    usleep(PAUSE_US);
  }
  return false;
}

static bool owner_is_alive(const char *lock_file) {
  struct flock range = whole_file;
  int fd = open(lock_file, O_RDONLY | O_CLOEXEC);
  if (fd < 0)
    return false;
  bool has_locks = fcntl(fd, F_OFD_GETLK, &range) == 0;
  close(fd);
  return has_locks ? range.l_type != F_UNLCK : link_is_live(link_of(lock_file).text);
}

bool folder_lock_is_held(const char *folder, const char *lock_file) {
  return owner_is_alive(path_join(folder, lock_file).text) || ranks_are_alive(folder);
}
