/* What every part of the parameter server works with: this rank's place in the mesh, its
 * communicator and its memory. */
#ifndef COMM_PS_PS_CONTEXT_H
#define COMM_PS_PS_CONTEXT_H

#include "base/clock.h"
#include "comm/comm.h"
#include "comm/ps/shards.h"
#include "memory/device/device.h"
#include "memory/region.h"

struct station {
  const struct shard_map *map;
  int rank;
  struct place place;
  struct comm *comm;
  struct memory *memory;
  struct stopwatch *watch;
  struct gpu *gpu;    /* NULL unless the regions are on a GPU */
  struct arena *wire; /* for message buffers on that GPU, and NULL without one */
};

#endif
