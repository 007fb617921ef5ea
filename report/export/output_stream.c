#include "report/export/output_stream.h"

#include <unistd.h>

bool output_stream_open(struct output_stream *stream, const char *name, bool skip_sync,
                        struct error *error) {
  if (!atomic_file_open(&stream->file, name, error))
    return false;
  stream->file.skip_sync = skip_sync;
  stream->out = fdopen(dup(stream->file.fd), "w");
  if (stream->out)
    return true;
  return atomic_file_commit(&stream->file, fail_write(error, name), error);
}

bool output_stream_commit(struct output_stream *stream, bool complete, struct error *error) {
  bool written = fflush(stream->out) == 0 && !ferror(stream->out);
  if (complete && !written)
    complete = fail_write(error, stream->file.name.text);
  if (fclose(stream->out) != 0 && complete)
    complete = fail_write(error, stream->file.name.text);
  return atomic_file_commit(&stream->file, complete, error);
}
