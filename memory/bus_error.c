#include "memory/bus_error.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/numbers.h"

static struct memory *_Atomic watched;
static _Atomic uint64_t system_page_bytes;

static void on_bus_error(int number, siginfo_t *info, void *context) {
  struct memory *memory = watched;
  uint64_t bytes = system_page_bytes;
  (void)context;
  if (info->si_code == BUS_MCEERR_AR || info->si_code == BUS_MCEERR_AO) /* it may be a huge page */
    bytes = max_u64(bytes, UINT64_C(1) << info->si_addr_lsb);
  uint8_t *start = (uint8_t *)info->si_addr - (uintptr_t)info->si_addr % bytes;
  bool ours =
      memory && info->si_code > 0 && (uintptr_t)start >= (uintptr_t)memory->regions[0].data &&
      (uintptr_t)start + bytes <= (uintptr_t)memory->end && memory->vanished_count < MAX_VANISHED;
  if (ours && mmap(start, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
                   -1, 0) != MAP_FAILED) {
    memory->vanished[memory->vanished_count] = (struct vanished){start, bytes};
    memory->vanished_count++;
    return;
  }
  signal(number, SIG_DFL);
  raise(number);
}

void bus_error_watch(struct memory *memory) {
  struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_RESTART};
  system_page_bytes = (uint64_t)sysconf(_SC_PAGESIZE);
  watched = memory;
  sigaction(SIGBUS, &action, NULL);
}
