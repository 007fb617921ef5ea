/* A test double of the kernels of `probe gpu`. */
#include "tests/doubles/doubles.h"

enum { MULTIPROCESSORS = 5, LOCAL_CYCLES = 30 };

int gpu_probe_clusters(uint32_t cluster_blocks) {
  return (int)(MULTIPROCESSORS / cluster_blocks);
}

/* A load takes one cycle more for each block of distance from its reader to its holder. */
static void chase(uint32_t blocks, struct chase_timing *timings) {
  for (uint32_t i = 0; i < blocks * blocks; i++) {
    timings[i] = (struct chase_timing){
        (uint64_t)CHAIN_LOADS * (LOCAL_CYCLES + (i + blocks - i / blocks) % blocks), 0};
    for (int load = 0; load < CHAIN_LOADS; load++)
      timings[i].last_link = (timings[i].last_link + CHAIN_STRIDE) % CHAIN_LINKS;
  }
}

static void read_ring(const struct gpu_probe *probe, uint32_t *total) {
  uint32_t onward = !double_is_due("ring");
  for (uint32_t block = 0; block < probe->clusters * probe->cluster_blocks; block++)
    for (uint32_t i = 0; i < RING_THREADS * probe->access_bytes / sizeof *total; i++)
      *total += RING_TURNS * ring_weight(block % probe->cluster_blocks) *
                ring_word((block + onward) % probe->cluster_blocks, i);
}

void double_run_probe(const struct gpu_probe *probe) {
  if (probe->kind == GPU_PROBE_CHASE) {
    chase(probe->cluster_blocks, probe->to);
  } else if (probe->kind == GPU_PROBE_RING) {
    read_ring(probe, probe->to);
  } else {
    float *total = probe->to;
    *total = probe->kind == GPU_PROBE_SUM ? *total : 0;
    for (uint64_t i = double_is_due("sum"); i < probe->bytes / sizeof *total; i++)
      *total += ((const float *)probe->from)[i];
  }
}
