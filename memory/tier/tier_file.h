/* A file or DAX device as scratch memory for the processes of one host.
 *
 * A file is accepted only if it is missing or all zeros, and the last process to leave restores it
 * to that state. A header records how to restore it. The header also marks a file left by a killed
 * run as scratch, so that it can be used again. If the path is a folder, each host gets its own
 * file there. */
#pragma once

#include "base/arena.h"
#include "base/files.h"

enum { TIER_FILE_HEADER_BYTES = HUGE_PAGE_BYTES };

struct tier_file {
  struct path name;
  int fd;
  bool opened, is_device;
  uint64_t size_bytes;
};

/* Checks, without writing, that tier_file_claim() would succeed. `bytes` excludes the header. */
bool tier_file_check(const char *path, const char *host, uint64_t bytes, struct error *error);

/* One process on the host claims the file, and then the others join it. Each must call
 * tier_file_leave() once it has unmapped the file, even if claiming or joining failed. */
bool tier_file_claim(struct tier_file *file, const char *path, const char *host, uint64_t bytes,
                     struct error *error);
bool tier_file_join(struct tier_file *file, const char *path, const char *host,
                    struct error *error);
void tier_file_leave(struct tier_file *file);

/* Restores a file that a killed run left, which may be using memory. Other files are not touched.
 */
void tier_file_clean_up(const char *path, const char *host);
