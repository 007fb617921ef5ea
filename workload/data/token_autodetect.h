/* Detects what a file with no known header holds. Any bytes can be read as token ids, so a run
 * would train on the wrong kind of file without complaint unless its contents were checked. */
#pragma once

#include <stdint.h>

#include "base/error.h"

struct detected_content {
  const char *other_kind; /* "a Parquet file", say; NULL if it may hold token ids */
  uint64_t id_bytes;      /* the width that its ids appear to have: 2, 4 or 8 */
};

/* Judges by the start, the middle and the end of the file, never by its name. */
bool token_autodetect(int fd, const char *name, uint64_t bytes, uint64_t vocabulary,
                      struct detected_content *detected, struct error *error);
