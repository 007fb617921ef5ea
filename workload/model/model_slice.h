/* The part of a model that one worker has under tensor and expert parallelism.
 *
 * A slice is a model of its own, with fewer heads, MLP columns, rows of the vocabulary and experts.
 * All workers' slices have the same shapes, so one serves for all. The split is Megatron's: the
 * first projections of a block are cut by their outputs, and its last by its inputs. Norms, routers
 * and position tables are not cut, and each worker has a copy. */
#pragma once

#include "workload/model/model.h"

struct slicing {
  int tensor, expert;           /* the sizes of those axes, which must divide what they cut */
  uint64_t vocabulary_multiple; /* a slice's vocabulary is padded to a multiple of this */
};

/* Whether a slice would be the whole model. */
bool slicing_keeps_whole(const struct slicing *slicing, const struct shape *shape);

/* The slice points to `whole`. Call model_free() whether or not this succeeds. */
bool model_slice(struct model *slice, const struct model *whole, const struct slicing *slicing,
                 struct error *error);

/* The model that a slice is of. A whole model is its own. */
const struct model *model_whole(const struct model *model);

/* Says which worker's slice is meant. */
struct slice_index {
  int tensor, expert;
};

/* The tensor of the whole model that a worker's tensor is a part of. */
const struct tensor *slice_whole_tensor(const struct model *model, const struct tensor *tensor,
                                        struct slice_index index);

/* The name under which a worker's tensor is saved and hashed. It is the whole tensor's, and under
 * tensor parallelism "@tpN" follows. */
struct stored_name {
  char text[sizeof(((struct tensor *)NULL)->name) + 16];
};
struct stored_name slice_stored_name(const struct model *model, const struct tensor *tensor,
                                     struct slice_index index);

/* Values that follow one another in a worker's tensor and in the whole tensor too. */
struct slice_run {
  uint64_t first, count; /* in the whole tensor */
  bool is_padding;       /* they lie past the end of the vocabulary */
};

/* The run that begins at value `at` of a worker's tensor. */
struct slice_run slice_run_at(const struct model *model, const struct tensor *tensor,
                              struct slice_index index, uint64_t at);
