/* What a file with no known header really holds. Any bytes can be read as token ids, so a wrong
 * file would train without complaint unless its contents give it away. */
#ifndef WORKLOAD_DATA_TOKEN_SNIFF_H
#define WORKLOAD_DATA_TOKEN_SNIFF_H

#include <stdint.h>

#include "base/error.h"

struct sniffed {
  const char *other_kind; /* "a Parquet file", say; NULL if it may hold token ids */
  uint64_t id_bytes;      /* the width that its ids appear to have: 2, 4 or 8 */
};

/* Judges by the start, the middle and the end of the file, never by its name. */
bool token_sniff(int fd, const char *name, uint64_t bytes, uint64_t vocabulary,
                 struct sniffed *sniffed, struct error *error);

#endif
