/* Paths, folders and files. A failure to read counts as bad input, and a failure to write as a
 * system error. */
#pragma once

#include <errno.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"

/* These report errno, so use them straight after the system call that failed. */
#define fail_read(error, name) fail_input(error, "cannot read %s: %s", name, strerror(errno))
#define fail_write(error, name) fail_system(error, "cannot write %s: %s", name, strerror(errno))

struct path {
  char text[PATH_MAX];
};

/* Returns `name` if it is absolute, and otherwise `folder`/`name`. A result that is too long comes
 * back empty, which every system call refuses. */
struct path path_join(const char *folder, const char *name);
struct path path_absolute(const char *name);
struct path path_parent(const char *name);

/* Returns the path itself if it exists, or else its nearest ancestor that does. */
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

/* Call this straight after file_open() or file_read_at() fails on a file that trainmem wrote. It
 * makes the error CODE_CORRUPT if the file is gone or unreadable on its medium, and otherwise
 * CODE_SYSTEM. Returns false. */
bool file_classify_read_error(struct error *error);

/* A file that is written under a temporary name, and renamed to `name` once it is complete and on
 * disk. Readers see either the old contents or the new. Write it through `out` or `fd`, not both.
 * Writes to `out` need no checks, since atomic_file_commit() reports any that failed. */
struct atomic_file {
  struct path name, temporary;
  bool skip_sync; /* the file need only survive a crash of this process, not of the host */
  FILE *out;
  int fd;
};
bool atomic_file_open(struct atomic_file *file, const char *name, bool skip_sync,
                      struct error *error);

/* Closes the file, and renames it if `complete` or else removes it. Returns whether it renamed. */
bool atomic_file_commit(struct atomic_file *file, bool complete, struct error *error);

/* What a temporary name adds to the final one, as a pattern for fnmatch() with FNM_EXTMATCH. */
#define TEMPORARY_SUFFIX ".+([0-9]).part"

/* Flushes a folder's entries to disk, so that a rename in it survives a crash. */
bool folder_sync(const char *name, struct error *error);

/* Calls `visit` with each name in a folder, in natural order. A missing folder has none. */
typedef bool name_visitor(void *context, const char *name, struct error *error);
bool folder_each_name(const char *folder, name_visitor *visit, void *context, struct error *error);

/* Removes the files in a folder whose names match an FNM_EXTMATCH pattern. */
bool folder_remove_matching(const char *folder, const char *pattern, struct error *error);

uint64_t file_size(const char *name); /* 0 if it is missing */

bool file_write(int fd, const char *name, const void *data, size_t bytes, struct error *error);

/* Calls `visit` with each line of a file, line ending included, until `visit` returns false. The
 * visitor's error then gets "NAME:LINE: " in front. */
typedef bool line_visitor(void *context, char *line, struct error *error);
bool file_each_line(const char *name, line_visitor *visit, void *context, struct error *error);

/* Like file_each_line(), but starts at a byte offset. */
bool file_each_line_from(const char *name, uint64_t offset, line_visitor *visit, void *context,
                         struct error *error);
