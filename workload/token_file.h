/* Files of token ids, of any size: llm.c's (a header, then uint16 or uint32), Megatron's (a .bin
 * described by the .idx beside it) and nanoGPT's (raw little-endian uint16).
 *
 * With no path it is the built-in corpus, which acts as an endless file: a few dozen fixed phrases
 * in random order, so that a model has something to learn; or for a table, rows by Zipf's law. */
#ifndef WORKLOAD_TOKEN_FILE_H
#define WORKLOAD_TOKEN_FILE_H

#include "base/files.h"
#include "workload/zipf.h"

enum token_dtype { TOKEN_UINT16, TOKEN_UINT32, TOKEN_INT32, TOKEN_INT64 };
extern const char *const token_dtype_names[];

struct token_file {
  struct path path;   /* of the tokens; "" for the built-in corpus */
  const char *format; /* NULL until opened */
  int fd;
  uint64_t header_bytes;
  uint64_t token_bytes;
  uint64_t count;
  uint64_t vocabulary;
  struct zipf rows; /* if it has been started, the built-in corpus follows it */
};

/* For Megatron's, `path` may be the .bin, the .idx or their common prefix. */
bool token_file_open(struct token_file *file, const char *path, uint64_t vocabulary,
                     struct error *error);
void token_file_close(struct token_file *file);

bool token_file_read(const struct token_file *file, uint64_t first, uint64_t count, uint32_t *out,
                     struct error *error);

/* Widens `count` tokens, read from position `first` into the start of `tokens`, in place. Fails on
 * one that is outside the vocabulary. */
bool token_file_decode(const struct token_file *file, uint64_t first, uint64_t count,
                       uint32_t *tokens, struct error *error);

/* Checks the first 2^24 tokens against the vocabulary. The rest are checked as they are read. */
bool token_file_check(const struct token_file *file, struct error *error);

#endif
