/* What each pass through a layer does to protected memory, as a list of accesses in order.
 *
 * The lists follow from the layer's operations, the framework, recomputation and the mesh. `stream`
 * performs them, and `real` makes the same accesses. `plan` adds them up for traffic and messages,
 * and follows the lifetimes of their buffers for the peak of memory. */
#pragma once

#include "comm/ps/group_collectives.h"
#include "workload/model/model.h"

enum recompute { RECOMPUTE_NONE, RECOMPUTE_SELECTIVE, RECOMPUTE_FULL };

/* How a worker comes by its weights, and what becomes of its gradients. */
enum state_mode {
  STATE_WHOLE,          /* it holds both for all of its stage, or caches the weights */
  STATE_GRADIENT_SHARD, /* ZeRO-2: it reduce-scatters each layer's gradients in every microbatch */
  STATE_WEIGHT_SHARD,   /* ZeRO-3: it also gathers each layer's weights for each pass */
  STATE_MASTER,         /* it owns all of its stage in fp32, and computes with the master weights */
};

static inline bool state_is_gathered(enum state_mode mode) {
  return mode == STATE_GRADIENT_SHARD || mode == STATE_WEIGHT_SHARD;
}

/* All that a layer's accesses depend on. */
struct access_options {
  const struct model *model;         /* a worker's slice */
  const struct framework *framework; /* NULL for the native one */
  const struct shard_map *shards;
  enum state_mode state;
  enum recompute recompute;
  bool sequence_parallel;
  bool defers;              /* weight gradients are passes of their own, as in ZB-H1 */
  uint64_t tokens, seq_len; /* of a microbatch and of a sample, on one rank of the context axis */
  uint64_t microbatches;
};

enum mem_access_kind {
  /* Tokens, and the weights or the gradient of `tensor`. */
  MEM_READ_TOKENS,
  MEM_READ_WEIGHTS,        /* a whole tensor, unless no token was routed to its expert */
  MEM_READ_ROWS,           /* one row of a table for each token */
  MEM_UPDATE_ROWS,         /* the same rows, read and written back */
  MEM_WRITE_GRADIENT,      /* writes the whole gradient, or adds to it if it is already begun */
  MEM_ADD_ROW_GRADIENTS,   /* clears a table's gradient if it is not begun, and adds to rows */
  MEM_DEFER_GRADIENT,      /* moves no bytes: a later pass writes this gradient */
  MEM_ALL_REDUCE_GRADIENT, /* over the tensor axis */

  /* Activations and temporaries. `detail` is an index into `views`. */
  MEM_READ,
  MEM_WRITE,
  MEM_SAVE_INPUT, /* the layer's input, for recomputation */
  MEM_LOAD_INPUT,
  MEM_SAVE_SCORES, /* of attention, with a checksum in the last granule */
  MEM_LOAD_SCORES,
  MEM_STORE_DEFERRED, /* what a weight gradient needs, and then a trailer */
  MEM_LOAD_DEFERRED,

  MEM_COLLECTIVE,     /* `detail` is an index into `collectives` */
  MEM_GATHER_WEIGHTS, /* for these two it is an index into `transfers` */
  MEM_SCATTER_GRADIENTS,

  /* These move no protected bytes. They say what the values that are written depend on. */
  MEM_BEGIN_KERNEL, /* only on what is read from here on, and on the number `detail` */
  MEM_TAKE_INPUT,   /* also on what the previous layer of the pass gave */
  MEM_GIVE_OUTPUT,
  MEM_SKIP_WRITE, /* stands for a write that recomputation puts off */
};

/* The microbatches in which an access is made, or a buffer exists. */
enum occasion {
  IN_EVERY_MICROBATCH,
  IN_FIRST_MICROBATCH,
  IN_LATER_MICROBATCHES,
  IN_LAST_MICROBATCH
};

struct mem_access {
  enum mem_access_kind kind;
  enum occasion occasion;
  uint32_t tensor; /* among the model's tensors */
  uint32_t detail;
};

struct mem_accesses {
  struct mem_access *list;
  uint64_t count;
  unsigned kinds;     /* bit k is set if the list has an access of kind k */
  struct range times; /* the part of the layer's timeline that this pass takes */
};

/* The kinds into which the peak of memory is broken down. */
enum tensor_use {
  USE_WEIGHTS,
  USE_MASTER,
  USE_MOMENTS,
  USE_GRADIENTS,
  USE_ACTIVATIONS,
  USE_TEMPORARIES,
  USE_COUNT
};

/* The parts of the `activations` region. */
enum area {
  AREA_SLOT,      /* what a layer keeps of one microbatch, from one pass to a later one */
  AREA_WORKSPACE, /* what lives within a pass through a layer; all layers share it */
  AREA_HEAD,      /* the head's unreduced gradients, which FSDP keeps until the embedding's */
  AREA_ELSEWHERE, /* it lies in another region, or is not emulated: only its lifetime counts */
  AREA_COUNT,
};

/* A tensor that passes make and free. Times count the kernels of the layer's passes, end to end. */
struct buffer {
  enum tensor_use use;
  enum area area;
  uint64_t offset, bytes;
  uint64_t first_time, last_time;
  enum occasion occasion;
  bool inherited, outlives; /* another layer makes it; another layer or the update frees it */
  bool one_for_all;         /* the microbatches in flight share it */
};

/* Whole granules of a buffer. */
struct view {
  uint32_t buffer;
  uint64_t offset, bytes;
};

/* A collective on activations. */
struct layer_collective {
  enum collective_kind kind;
  enum mesh_axis axis;
  uint32_t id;  /* the same when it is recomputed */
  bool widened; /* the buffers hold as fp32 what is sent as bf16 */
  bool takes_max;
  struct view input, output;
};

/* The weights from an access's tensor on, as comm/ps/sharded_state.h moves them. */
struct layer_transfer {
  uint64_t bytes; /* of fp32 values */
  bool staged;
  struct view cast_shard, shard, whole;
};

struct layer_accesses {
  struct mem_accesses passes[PASS_BACKWARD + 1]; /* empty for kinds that the schedule lacks */
  struct buffer *buffers;
  struct view *views;
  struct layer_collective *collectives;
  struct layer_transfer *transfers;
  uint32_t buffer_count, view_count, collective_count, transfer_count;
  uint64_t area_bytes[AREA_COUNT];
  uint64_t slot_floats;   /* the size of the slot, without the padding at its end */
  uint64_t trailer_bytes; /* of a slot of deferred values: 8 bytes for each tensor */
};

void layer_accesses_build(struct layer_accesses *accesses, const struct access_options *options,
                          uint64_t layer);
void layer_accesses_free(struct layer_accesses *accesses);

static inline bool accesses_include(const struct mem_accesses *accesses,
                                    enum mem_access_kind kind) {
  return accesses->kinds >> kind & 1;
}

static inline bool occasion_includes(enum occasion occasion, uint64_t microbatch,
                                     uint64_t microbatches) {
  if (occasion == IN_LAST_MICROBATCH)
    return microbatch + 1 == microbatches;
  return occasion == IN_EVERY_MICROBATCH || (occasion == IN_FIRST_MICROBATCH) == (microbatch == 0);
}
