/* Typed values from a Hugging Face config.json.
 *
 * `keys` is one key, or its aliases in order of precedence: "hidden_size|n_embd". A key that is
 * absent or null gives the fallback. The reader keeps the first error, so that a run of reads needs
 * one check at its end. */
#ifndef WORKLOAD_MODEL_CONFIG_READER_H
#define WORKLOAD_MODEL_CONFIG_READER_H

#include "workload/model/shape.h"

struct config_reader {
  const char *name;
  const struct node *config;
  struct shape *shape;
  struct error *error;
  bool failed;
};

/* Records "FILE:LINE: KEY: PROBLEM" as the error, unless there is one already. config_require()
 * does so only if `holds` is false. */
void config_complain(struct config_reader *reader, const struct node *node, const char *key,
                     const char *problem);
void config_require(struct config_reader *reader, bool holds, const char *keys,
                    const char *problem);

/* A number above 0. `map` is the config, or a map within it, or NULL. */
double config_number(struct config_reader *reader, const struct node *map, const char *keys,
                     double fallback);
uint64_t config_count(struct config_reader *reader, const char *keys, uint64_t fallback,
                      uint64_t least, uint64_t most);

/* A count from 1 to SHAPE_MAX_WIDTH. */
uint64_t config_width(struct config_reader *reader, const char *keys, uint64_t fallback);

/* For a count where null, which gives 0, means something else than absence does. */
uint64_t config_nullable(struct config_reader *reader, const char *key, uint64_t if_absent);

bool config_flag(struct config_reader *reader, const char *keys, bool fallback);
const char *config_word(const struct node *map, const char *keys, const char *fallback);

/* False for a value that `transformers` treats as absent: null, false, "", [] and {}. */
bool config_is_set(const struct node *node);

#endif
