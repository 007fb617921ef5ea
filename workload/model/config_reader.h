/* Reads typed values from a Hugging Face config.json into a shape.
 *
 * `keys` is one key, or its aliases in order of precedence: "hidden_size|n_embd". A key that is
 * absent or null gives the fallback, as do NULL and "" for `keys`. The reader keeps the first
 * error, so that a run of reads needs one check at its end. */
#pragma once

#include "workload/model/shape.h"

struct config_reader {
  const char *name; /* of the file, for messages */
  const struct node *config;
  bool nested; /* `config` is the text_config of a multimodal model */
  struct shape *shape;
  struct error *error;
  bool failed;
};

/* Unless `holds`, records "FILE:LINE: KEY: PROBLEM" as the error. */
void config_require(struct config_reader *reader, bool holds, const char *keys,
                    const char *problem);

/* Records a feature of the model that `real` compute does not have, unless one is recorded. */
void config_real_lacks(struct config_reader *reader, const char *format, ...) PRINTF_LIKE(2);

/* A number above 0. `map` is the config, or a map within it, or NULL. */
double config_number(struct config_reader *reader, const struct node *map, const char *keys,
                     double fallback);
uint64_t config_count(struct config_reader *reader, const char *keys, uint64_t fallback,
                      uint64_t least, uint64_t most);

/* A count from 1 to SHAPE_MAX_WIDTH. */
uint64_t config_width(struct config_reader *reader, const char *keys, uint64_t fallback);

/* A count for which null, which gives 0, means something other than absence does. */
uint64_t config_nullable(struct config_reader *reader, const char *key, uint64_t if_absent);

bool config_flag(struct config_reader *reader, const char *keys, bool fallback);
const char *config_word(const struct node *map, const char *keys, const char *fallback);

/* False for a value that `transformers` treats as absent: null, false, "", [] and {}. */
bool config_is_set(const struct node *node);

/* The part of a head that is rotated: partial_rotary_factor among the RoPE details, or else `key`.
 */
double config_rotary_share(struct config_reader *reader, const char *key, double fallback);

/* Groups of keys that many architectures have. */
void config_read_rope(struct config_reader *reader);
void config_read_pad_token(struct config_reader *reader);

/* The architecture's keys, with Llama's in place of those that it does not name. */
struct config_keys config_keys_of(const struct architecture *architecture);
