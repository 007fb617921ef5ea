#include "fault/inject/poison_page.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "memory/region.h"

#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif
#ifndef UFFDIO_POISON /* the headers may be older than the kernel */
struct uffdio_poison {
  struct uffdio_range range;
  __u64 mode;
  __s64 updated;
};
#define UFFD_FEATURE_POISON (1 << 14)
#define UFFDIO_POISON _IOWR(UFFDIO, 0x08, struct uffdio_poison)
#endif

static int open_poisoner(void) {
  /* UFFD_FEATURE_SIGBUS makes a page that is merely missing raise SIGBUS too, and not block. */
  struct uffdio_api api = {.api = UFFD_API, .features = UFFD_FEATURE_POISON | UFFD_FEATURE_SIGBUS};
  int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
  if (fd < 0 || ioctl(fd, UFFDIO_API, &api) == 0)
    return fd;
  close(fd);
  return -1;
}

bool poison_possible(struct error *error) {
  int fd = open_poisoner();
  if (fd < 0)
    return fail_input(error,
                      "poison needs userfaultfd with UFFDIO_POISON (Linux 6.6), which this system "
                      "refuses: %s; use another kind",
                      strerror(errno));
  close(fd);
  return sysconf(_SC_PAGESIZE) == PAGE_BYTES ||
         fail_input(error, "poison needs 4 KiB pages; use another kind");
}

bool poison_page(void *page) {
  struct uffdio_range range = {(uintptr_t)page, PAGE_BYTES};
  struct uffdio_register registration = {.range = range, .mode = UFFDIO_REGISTER_MODE_MISSING};
  struct uffdio_poison poison = {.range = range};
  int fd = open_poisoner();
  /* A region may lie in a file, which cannot always be poisoned, so the page is made anonymous. */
  bool dropped = fd >= 0 &&
                 mmap(page, PAGE_BYTES, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED &&
                 ioctl(fd, UFFDIO_REGISTER, &registration) == 0;
  /* Poison outlives the descriptor. If poisoning fails, the descriptor stays open, so that the
   * missing page still raises SIGBUS. */
  if (fd >= 0 && (!dropped || ioctl(fd, UFFDIO_POISON, &poison) == 0 || errno == EEXIST))
    close(fd);
  return dropped;
}
