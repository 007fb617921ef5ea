/* What a compute back end offers, and how it reaches protected memory.
 *
 * The first load that fails sets `halted`. From then on loads and stores do nothing, so whatever
 * the back end goes on to compute from unverified bytes is never stored, and it need not check. */
#ifndef WORKLOAD_COMPUTE_COMPUTE_H
#define WORKLOAD_COMPUTE_COMPUTE_H

#include "comm/ps/cache.h"
#include "workload/compute/kernels.h"
#include "workload/model/expert_routing.h"
#include "workload/parallel/partition.h"

/* A tensor whose weights may be loaded, until it is released. Offsets are of floats. */
struct held {
  const struct tensor *tensor;
  uint64_t weights_offset;
};

struct compute {
  const struct partition *partition;
  const struct kernels *kernels;
  struct server *server;
  int stage;
  struct operation operation;
  uint64_t operation_index;
  uint64_t microbatch;
  struct held held;    /* the last to be acquired in this operation, if any */
  uint64_t read_bytes; /* how far into it the last load went */
  struct routing routing;
  bool halted;
  float *boundary; /* (tokens, hidden): a unit's input and then its output, or their gradients */
  double loss_sum; /* over the targets of this attempt at the step */
  float *piece;
  uint32_t *tokens;
  void *scratch; /* the back end's */
};

struct backend {
  const char *name;
  bool has_loss;
  enum activity activity; /* what its time counts as */
  void *(*allocate)(const struct compute *compute, struct arena *arena); /* may be NULL */
  void (*forward)(struct compute *compute, uint64_t unit);
  void (*backward)(struct compute *compute, uint64_t unit); /* both jobs, or the input gradient */
  void (*weight_gradient)(struct compute *compute, uint64_t unit);
};

extern const struct backend backend_real, backend_stream;

/* OpenBLAS's name for the kernel that `real` runs on. Bits differ between kernels. */
const char *real_blas_kernel(void);

void compute_allocate(struct compute *compute, const struct backend *backend, struct arena *arena);

void compute_acquire(struct compute *compute, const struct tensor *tensor);
void compute_release(struct compute *compute);

void compute_load(struct compute *compute, enum region_id region, uint64_t offset, uint64_t bytes,
                  void *out);
void compute_store(struct compute *compute, enum region_id region, uint64_t offset, uint64_t bytes,
                   const void *in);

/* Adds to the floats in `gradients`. */
void compute_accumulate(struct compute *compute, uint64_t offset, uint64_t bytes,
                        const float *terms);

/* Of the tensor that is held, as floats. */
void compute_load_weights(struct compute *compute, uint64_t into, uint64_t bytes, float *out);

/* Both load at most a piece, and return the wrapping sum of its 64-bit words as they are stored. */
uint64_t compute_load_sum(struct compute *compute, enum region_id region, uint64_t offset,
                          uint64_t bytes);
uint64_t compute_sum_weights(struct compute *compute, uint64_t into, uint64_t bytes);

/* Whether the weight gradient is left for later. */
bool compute_defers(const struct compute *compute);

/* This microbatch's number among those of all steps and replicas. */
uint64_t compute_sample(const struct compute *compute);

/* Where this microbatch keeps what `unit` saves. */
struct span compute_saved(const struct compute *compute, uint64_t unit);
struct span compute_deferred(const struct compute *compute, uint64_t unit);

/* Loads this microbatch's samples, (micro_size, seq_len + 1). A token out of range counts as
 * damage. */
void compute_load_tokens(struct compute *compute);

/* Of the microbatch's input `index`: the token that follows it, and its row in a table. */
uint32_t compute_target(const struct compute *compute, uint64_t index);
uint64_t compute_row(const struct compute *compute, const struct tensor *table, uint64_t index);

#endif
