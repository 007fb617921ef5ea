#include "run/rank/memory_trim.h"

#include "base/clock.h"
#include "base/heap.h"

#define TRIM_EVERY_NS (250 * NS_PER_MS)

bool memory_trim_poll(struct memory_trim *trim, uint32_t epoch, uint64_t saves) {
  uint64_t now_ns = clock_now_ns();
  if (now_ns - trim->trimmed_ns < TRIM_EVERY_NS && saves == trim->saves)
    return false;
  if (trim->epoch != epoch)
    mpi_segments_drop(&trim->segments);
  heap_trim();
  trim->trimmed_ns = now_ns;
  trim->epoch = epoch;
  trim->saves = saves;
  return true;
}
