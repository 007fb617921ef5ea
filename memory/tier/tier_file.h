/* A file or DAX device as scratch memory for the processes of one host.
 *
 * Only one that is missing or all zeros is taken, and the last process to leave puts it back as it
 * was. A header says how, so that one which a killed run left is known for scratch, and used again.
 * In a folder, each host has a file of its own. */
#ifndef MEMORY_TIER_TIER_FILE_H
#define MEMORY_TIER_TIER_FILE_H

#include "base/arena.h"
#include "base/files.h"

enum { TIER_FILE_HEADER_BYTES = HUGE_PAGE_BYTES };

struct tier_file {
  struct path name;
  int fd;
  bool opened, is_device;
  uint64_t size_bytes;
};

/* `bytes` are those after the header. Checking writes nothing. */
bool tier_file_check(const char *path, const char *host, uint64_t bytes, struct error *error);

/* One process claims it, and after that the others join. Leave it either way, once it is unmapped.
 */
bool tier_file_claim(struct tier_file *file, const char *path, const char *host, uint64_t bytes,
                     struct error *error);
bool tier_file_join(struct tier_file *file, const char *path, const char *host,
                    struct error *error);
void tier_file_leave(struct tier_file *file);

/* Puts back a file that a killed run left, which may be taking up memory. Any other stays as it is.
 */
void tier_file_sweep(const char *path, const char *host);

#endif
