/* Memory that processes of one host share through a file, which need have no name. One process
 * describes a file that it has open, and another maps it from that description. */
#pragma once

#include "base/arena.h"

/* It holds no pointer, so it can be sent to another process. */
struct shared_file {
  uint64_t pid, device, inode;
  int fd;
  uint64_t offset;
};

/* Makes a file in memory with room for an arena of `bytes`. Returns its descriptor, or -1. */
int shared_file_create(uint64_t bytes, struct error *error);

struct shared_file shared_file_describe(int fd, uint64_t offset);

/* As arena_map_file(). It fails if the other process runs in another container or as another user.
 */
bool shared_file_map(struct arena *arena, const struct shared_file *file, bool writable,
                     bool huge_pages, struct error *error);
