#include "memory/sigbus.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/numbers.h"

static struct memory *_Atomic watched;
static _Atomic uint64_t system_page_bytes;

/* Whether the whole range lies in regions that this process may store to. A huge page may hold
 * several regions, which follow one another in the order of their ids. */
static bool is_protected(const struct memory *memory, const uint8_t *start, uint64_t bytes) {
  uintptr_t at = (uintptr_t)start;
  for (const struct region *region = memory->regions; region < memory->regions + REGION_COUNT;
       region++)
    if (region->sharing != SHARING_READER && at >= (uintptr_t)region->data &&
        at < (uintptr_t)region->end)
      at = (uintptr_t)region->end;
  return at >= (uintptr_t)start + bytes;
}

/* Maps a new page over the range. A shared page is mapped from its file again, so that the writer
 * and the readers still see the same page. */
static bool replace(const struct memory *memory, uint8_t *start, uint64_t bytes) {
  for (const struct region *region = memory->regions; region < memory->regions + REGION_COUNT;
       region++)
    if (region->sharing == SHARING_WRITER && (uintptr_t)start >= (uintptr_t)region->data &&
        (uintptr_t)start < (uintptr_t)region->end)
      return mmap(start, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, region->backing.fd,
                  (off_t)region->backing.offset + (start - region->data)) != MAP_FAILED;
  return mmap(start, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
              0) != MAP_FAILED;
}

static void on_bus_error(int number, siginfo_t *info, void *context) {
  struct memory *memory = watched;
  uint64_t bytes = system_page_bytes;
  (void)context;
  if (info->si_code == BUS_MCEERR_AR || info->si_code == BUS_MCEERR_AO) /* it may be a huge page */
    bytes = max_u64(bytes, UINT64_C(1) << info->si_addr_lsb);
  uint8_t *start = (uint8_t *)info->si_addr - (uintptr_t)info->si_addr % bytes;
  bool ours = memory && info->si_code > 0 && is_protected(memory, start, bytes) &&
              memory->poisoned_count < MAX_POISONED_RANGES;
  if (ours && replace(memory, start, bytes)) {
    memory->poisoned[memory->poisoned_count] = (struct poisoned_range){start, bytes};
    memory->poisoned_count++;
    return;
  }
  signal(number, SIG_DFL);
  raise(number);
}

void sigbus_watch(struct memory *memory) {
  struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_RESTART};
  system_page_bytes = (uint64_t)sysconf(_SC_PAGESIZE);
  watched = memory;
  sigaction(SIGBUS, &action, NULL);
}
