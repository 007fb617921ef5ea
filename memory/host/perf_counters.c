#include "memory/host/perf_counters.h"

#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>

const char *const perf_counter_names[] = {"cache_references", "cache_misses", "tlb_misses",
                                          "page_faults", NULL};

static const struct {
  uint32_t type;
  uint64_t config;
} events[PERF_COUNTER_COUNT] = {
    [PERF_CACHE_REFERENCES] = {PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_REFERENCES},
    [PERF_CACHE_MISSES] = {PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_MISSES},
    [PERF_TLB_MISSES] = {PERF_TYPE_HW_CACHE, PERF_COUNT_HW_CACHE_DTLB |
                                                 PERF_COUNT_HW_CACHE_OP_READ << 8 |
                                                 PERF_COUNT_HW_CACHE_RESULT_MISS << 16},
    [PERF_PAGE_FAULTS] = {PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS}};

void perf_counters_open(struct perf_counters *perf) {
  for (int event = 0; event < PERF_COUNTER_COUNT; event++) {
    struct perf_event_attr attributes = {.type = events[event].type,
                                         .size = sizeof attributes,
                                         .config = events[event].config,
                                         .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED |
                                                        PERF_FORMAT_TOTAL_TIME_RUNNING,
                                         .exclude_kernel = 1,
                                         .exclude_hv = 1};
    int fd = (int)syscall(SYS_perf_event_open, &attributes, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
    perf->counters[event] = (struct perf_counter){.counting = fd >= 0, .fd = fd};
  }
}

static void stop(struct perf_counter *counter) {
  if (counter->counting)
    close(counter->fd);
  counter->counting = false;
}

/* A counter that the kernel multiplexes with others could give only an estimate, so it is stopped.
 */
void perf_counters_take(struct perf_counters *perf, uint64_t *counts) {
  for (int event = 0; event < PERF_COUNTER_COUNT; event++) {
    struct perf_counter *counter = &perf->counters[event];
    struct {
      uint64_t count, enabled_ns, running_ns;
    } reading;
    if (!counter->counting || read(counter->fd, &reading, sizeof reading) != sizeof reading ||
        reading.running_ns < reading.enabled_ns - reading.enabled_ns / 100) {
      stop(counter);
      continue;
    }
    if (counts)
      counts[event] += reading.count - counter->last;
    counter->last = reading.count;
  }
}

void perf_counters_close(struct perf_counters *perf) {
  for (int event = 0; event < PERF_COUNTER_COUNT; event++)
    stop(&perf->counters[event]);
}
