#include "base/error.h"

void error_set(struct error *error, enum exit_code code, const char *format, ...) {
  TEXT_FORMAT_VARARGS(error->message, format);
  text_make_printable(error->message);
  error->code = code;
}

void error_prefix(struct error *error, const char *format, ...) {
  struct error inner = *error;
  char prefix[sizeof error->message];
  TEXT_FORMAT_VARARGS(prefix, format);
  error_set(error, inner.code, "%s%s", prefix, inner.message);
}
