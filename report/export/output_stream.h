/* A stdio stream that replaces a file atomically: readers see the old contents or all of the new.
 * Writers need not check each write, since output_stream_commit() reports any that failed. */
#ifndef REPORT_EXPORT_OUTPUT_STREAM_H
#define REPORT_EXPORT_OUTPUT_STREAM_H

#include <stdio.h>

#include "base/files.h"

struct output_stream {
  FILE *out;
  struct atomic_file file;
};

/* With `skip_sync` the file outlives this process, but perhaps not a crash of the machine. */
bool output_stream_open(struct output_stream *stream, const char *name, bool skip_sync,
                        struct error *error);

/* Closes the stream. The file is replaced only if `complete` is true and every write succeeded. */
bool output_stream_commit(struct output_stream *stream, bool complete, struct error *error);

#endif
