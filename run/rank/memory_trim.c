#include "run/rank/memory_trim.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/heap.h"

#ifndef UFFD_USER_MODE_ONLY /* the headers may be older than the kernel */
#define UFFD_USER_MODE_ONLY 1
#endif

#define TRIM_EVERY_NS (250 * NS_PER_MS)

/* Open MPI goes on polling one page in the segment of each dead peer, and on that read Linux would
 * map the 15 pages around it too. It does not in a range that is registered with a userfaultfd for
 * write protection. No page is ever protected, so no access waits for the descriptor. */
static void stop_fault_around(int userfaultfd, void *start, size_t bytes) {
  struct uffdio_register registration = {.range = {(uintptr_t)start, bytes},
                                         .mode = UFFDIO_REGISTER_MODE_WP};
  ioctl(userfaultfd, UFFDIO_REGISTER, &registration);
}

/* A shared mapping's contents stay in its file, and a page that is still in use comes back when it
 * is next touched. A private mapping would lose them. */
static bool trim_if_segment(void *context, char *line, struct error *error) {
  (void)error;
  const struct memory_trim *trim = context;
  void *start = NULL;
  void *end = NULL;
  char mode[5];
  if (!strstr(line, "/sm_segment.") || sscanf(line, "%p-%p %4s", &start, &end, mode) != 3 ||
      strcmp(mode, "rw-s") != 0)
    return true;
  size_t bytes = (uintptr_t)end - (uintptr_t)start;
  if (trim->has_userfaultfd)
    stop_fault_around(trim->userfaultfd, start, bytes);
  madvise(start, bytes, MADV_DONTNEED);
  return true;
}

static void trim_segments(struct memory_trim *trim) {
  struct error ignored;
  file_each_line("/proc/self/maps", trim_if_segment, trim, &ignored);
}

void memory_trim_prepare_for_spares(struct memory_trim *trim) {
  trim->userfaultfd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
  trim->has_userfaultfd = trim->userfaultfd >= 0;
  if (trim->has_userfaultfd)
    ioctl(trim->userfaultfd, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API});
  trim_segments(trim);
}

bool memory_trim_poll(struct memory_trim *trim, uint32_t epoch, uint64_t saves) {
  uint64_t now_ns = clock_now_ns();
  if (now_ns - trim->trimmed_ns < TRIM_EVERY_NS && saves == trim->saves)
    return false;
  if (trim->epoch != epoch)
    trim_segments(trim);
  heap_trim();
  trim->trimmed_ns = now_ns;
  trim->epoch = epoch;
  trim->saves = saves;
  return true;
}

void memory_trim_close(struct memory_trim *trim) {
  if (trim->has_userfaultfd)
    close(trim->userfaultfd);
  *trim = (struct memory_trim){0};
}
