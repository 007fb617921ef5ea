/* Reads the header of one token file, to find where its ids lie and what type they are. The
 * formats are llm.c's, Megatron's, NumPy's .npy, lit-gpt's packed files, and raw ids with no header
 * as nanoGPT writes. A format is recognised by its magic number, or by a Megatron index beside it.
 */
#pragma once

#include "base/files.h"

enum token_dtype { TOKEN_DTYPE_UNSET = -1, TOKEN_UINT16, TOKEN_UINT32, TOKEN_INT32, TOKEN_INT64 };
extern const char *const token_dtype_names[];

struct id_type {
  uint64_t bytes; /* 1, 2, 4 or 8 */
  bool is_signed;
  bool big_endian;
};

/* One file of token ids. */
struct token_shard {
  char *path;
  int fd;
  uint64_t bytes;
  uint64_t first; /* the position of its first token among those of all shards */
  bool abandoned; /* in the first shard: a thread may be stuck reading, so nothing is released */

  /* Set by token_format_read(). */
  const char *format;
  struct id_type type;
  uint64_t header_bytes, count;
  bool looks_wider; /* a raw file's ids appear to be wider than the type that the user gave */
};

/* Fails on an open shard that is damaged, holds something else, or contradicts `dtype`; and on a
 * raw one whose ids appear to be wider than uint16 when `dtype` is unset. */
bool token_format_read(struct token_shard *shard, enum token_dtype dtype, uint64_t vocabulary,
                       struct error *error);

/* If `path` is the .idx or the prefix of a Megatron pair, returns its .bin; otherwise `path`. */
struct path token_format_data_path(const char *path);
