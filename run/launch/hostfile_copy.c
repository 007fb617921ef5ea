#include "run/launch/hostfile_copy.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/files.h"
#include "base/numbers.h"

#define MAX_HOSTFILE_BYTES (64 * MIB)

/* Returns the copy's descriptor, or -1 if mpirun is to get the file itself. A pipe has no size, and
 * so is left unread. */
static int copy_without_carriage_returns(const char *name) {
  struct error ignored;
  char *text = NULL;
  size_t bytes = 0;
  int fd = -1;
  if (file_size(name) > 0 && file_read_all(name, MAX_HOSTFILE_BYTES, &text, &bytes, &ignored) &&
      strchr(text, '\r')) {
    for (char *at = text; (at = strchr(at, '\r')); at++)
      *at = at[1] == '\n' ? ' ' : '\n';
    fd = memfd_create("hostfile", MFD_CLOEXEC);
  }
  if (fd >= 0 && !file_write(fd, name, text, bytes, &ignored)) {
    close(fd);
    fd = -1;
  }
  free(text);
  return fd;
}

void hostfile_copy_words(const struct mpi_settings *settings, struct argv *words) {
  for (size_t i = 0; i < settings->words.count; i++) {
    const char *word = settings->words.items[i];
    int fd = argv_contains(&settings->hostfiles, word) ? copy_without_carriage_returns(word) : -1;
    if (fd >= 0)
      argv_add_format(words, "/proc/%d/fd/%d", (int)getpid(), fd);
    else
      argv_add(words, word);
  }
}
