/* A shape spelt out as tensors, under their Hugging Face names and in the order of use.
 *
 * Tensors are grouped in units, which a pipeline never splits: unit 0 is the embedding, then come
 * the layers, and last the final norm and the head. */
#ifndef WORKLOAD_MODEL_MODEL_H
#define WORKLOAD_MODEL_MODEL_H

#include "workload/model/shape.h"

/* What a tensor is for. A bias has the part of its matrix or norm. */
enum part {
  PART_OTHER,
  PART_TOKENS,
  PART_POSITIONS,
  PART_NORM1, /* in the last unit, the final norm */
  PART_Q,     /* or q, k and v together, where they are one matrix */
  PART_K,
  PART_V,
  PART_OUT,
  PART_NORM2,
  PART_GATE,
  PART_UP,
  PART_DOWN,
  PART_HEAD,
};

enum form {
  FORM_TABLE,  /* rows are looked up */
  FORM_MATRIX, /* outputs by inputs, or in GPT-2's layers inputs by outputs */
  FORM_GAIN,   /* of a norm */
  FORM_SHIFT,  /* of a norm */
  FORM_BIAS,   /* of a matrix: the only weights that a backward pass does not read */
};

struct tensor {
  char name[72];
  uint64_t rows, columns; /* a vector is one row */
  enum part part;
  enum form form;
  bool alias; /* a tied head: it is tensor 0 again, and has no storage of its own */
  uint32_t unit;
  uint32_t expert; /* from 1, if it belongs to one that tokens are routed to */
  uint32_t grain;  /* what it is padded to: as floats, whole granules of weights */
  uint64_t bytes;  /* as floats, padded */
  uint64_t start;  /* padded bytes of all storage before it */
};

struct model {
  struct shape shape;
  struct tensor *tensors;
  uint64_t tensor_count;
  uint64_t *unit_starts; /* the first tensor of each unit, and one past the last */
  uint64_t unit_count;
  uint64_t parameters; /* tied tensors once */
  uint64_t bytes;      /* of one padded copy */
};

bool model_build(struct model *model, const struct shape *shape, struct error *error);
void model_free(struct model *model);

bool model_is_embedding(const struct model *model);

/* Floats padded to whole granules, in bytes. */
uint64_t padded_bytes(uint64_t floats);
uint64_t tensor_elements(const struct tensor *tensor);
uint64_t tensor_padded(const struct tensor *tensor, uint64_t floats); /* some of it, in bytes */

/* The name without "model." or "transformer.", which checkpoints of the bare model leave off. */
const char *tensor_short_name(const struct tensor *tensor);

/* NULL when there is none. By name, a tied head gives the embedding. */
const struct tensor *model_find(const struct model *model, const char *name);
const struct tensor *model_part(const struct model *model, uint64_t unit, enum part part,
                                enum form form);

/* The floats for each token that a unit's forward pass keeps for its backward pass. */
uint64_t model_saved_floats(const struct model *model, uint64_t unit);

/* The floats for each token that a unit's input gradient leaves for its weight gradient, when the
 * two are apart. They take the place of what was saved, and are never fewer. */
uint64_t model_deferred_floats(const struct model *model, uint64_t unit);

#endif
