/* Paths and plain files. Failing to read is the user's bad input; failing to write is the system's.
 */
#ifndef BASE_FILES_H
#define BASE_FILES_H

#include <errno.h>
#include <limits.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "base/error.h"

/* Just after a system call has failed. */
#define fail_write(error, name) fail_system(error, "cannot write %s: %s", name, strerror(errno))

struct path {
  char text[PATH_MAX];
};

/* `name` if it is absolute, otherwise `folder`/`name`. A result that is too long comes back empty,
 * which every system call refuses. */
struct path path_join(const char *folder, const char *name);
struct path path_absolute(const char *name);
struct path path_parent(const char *name);

/* The path itself if it exists, or else the nearest folder above it that does. */
struct path path_nearest_existing(const char *name);

bool path_exists(const char *name);
bool path_is_folder(const char *name);
bool folder_make(const char *name, struct error *error); /* with its parents */

/* Removes a file, or a folder with all that is in it. It follows no link and enters no mount. */
bool folder_remove_tree(const char *name, struct error *error);

/* Reads a file or pipe of at most `limit` bytes. The caller frees the NUL-terminated `*text`. */
bool file_read_all(const char *name, size_t limit, char **text, size_t *bytes, struct error *error);

/* Opens a regular file for reading at offsets. */
bool file_open(const char *name, int *fd, uint64_t *bytes, struct error *error);
bool file_read_at(int fd, const char *name, uint64_t offset, void *out, size_t bytes,
                  struct error *error);

/* Just after one of those two has failed on a file of our own: makes the error CODE_CORRUPT if the
 * file is gone or the medium has lost it, and otherwise CODE_SYSTEM. Returns false. */
bool file_blame(struct error *error);

/* A file that takes the place of `name` only once it is whole and on disk: readers see the old
 * contents or the new. file_draft_publish() always closes it. */
struct file_draft {
  struct path name, temporary;
  bool hasty; /* it need outlive only this process, not the machine, and is not synced */
  int fd;
};
bool file_draft_open(struct file_draft *draft, const char *name, struct error *error);
bool file_draft_publish(struct file_draft *draft, bool complete, struct error *error);

/* The name that a draft's temporary one was to become, or "" if it is no such name. */
struct path file_draft_target(const char *temporary);

/* Puts a folder's list of names on disk. */
bool folder_sync(const char *name, struct error *error);

/* Calls `visit` with each name in a folder, in natural order. A missing folder has none. */
typedef bool name_visitor(void *context, const char *name, struct error *error);
bool folder_each_name(const char *folder, name_visitor *visit, void *context, struct error *error);

uint64_t file_size(const char *name); /* 0 if it is missing */

bool file_write(int fd, const char *name, const void *data, size_t bytes, struct error *error);

/* Calls `visit` with each line of a file, line ending included, until it returns false. Its error
 * then gets "NAME:LINE: " in front. */
typedef bool line_visitor(void *context, char *line, struct error *error);
bool file_each_line(const char *name, line_visitor *visit, void *context, struct error *error);

/* The same from a byte on, for a log: a missing file has no lines. */
bool file_each_line_from(const char *name, uint64_t offset, line_visitor *visit, void *context,
                         struct error *error);

#endif
