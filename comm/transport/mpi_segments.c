#include "comm/transport/mpi_segments.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/files.h"

#ifndef UFFD_USER_MODE_ONLY /* the headers may be older than the kernel */
#define UFFD_USER_MODE_ONLY 1
#endif

/* Open MPI goes on polling one page in the segment of each dead peer, and on that read Linux would
 * map the 15 pages around it too. It does not in a range that is registered with a userfaultfd for
 * write protection. No page is ever protected, so no access waits for the descriptor. */
static void stop_fault_around(int userfaultfd, void *start, size_t bytes) {
  struct uffdio_register registration = {.range = {(uintptr_t)start, bytes},
                                         .mode = UFFDIO_REGISTER_MODE_WP};
  ioctl(userfaultfd, UFFDIO_REGISTER, &registration);
}

/* A shared mapping's contents stay in its file, whereas a private mapping would lose them. */
static bool drop_if_segment(void *context, char *line, struct error *error) {
  (void)error;
  const struct mpi_segments *segments = context;
  void *start = NULL;
  void *end = NULL;
  char mode[5];
  if (!strstr(line, "/sm_segment.") || sscanf(line, "%p-%p %4s", &start, &end, mode) != 3 ||
      strcmp(mode, "rw-s") != 0)
    return true;
  size_t bytes = (uintptr_t)end - (uintptr_t)start;
  if (segments->has_userfaultfd)
    stop_fault_around(segments->userfaultfd, start, bytes);
  madvise(start, bytes, MADV_DONTNEED);
  return true;
}

void mpi_segments_drop(struct mpi_segments *segments) {
  struct error ignored;
  file_each_line("/proc/self/maps", drop_if_segment, segments, &ignored);
}

void mpi_segments_open(struct mpi_segments *segments) {
  segments->userfaultfd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
  segments->has_userfaultfd = segments->userfaultfd >= 0;
  if (segments->has_userfaultfd)
    ioctl(segments->userfaultfd, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API});
  mpi_segments_drop(segments);
}

void mpi_segments_close(struct mpi_segments *segments) {
  if (segments->has_userfaultfd)
    close(segments->userfaultfd);
  *segments = (struct mpi_segments){0};
}
