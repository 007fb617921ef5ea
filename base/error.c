#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

void error_set(struct error *error, enum exit_code code, const char *format, ...) {
  va_list args;
  va_start(args, format);
  error->code = code;
  vsnprintf(error->message, sizeof error->message, format, args);
  va_end(args);
  text_make_printable(error->message);
}

void error_prefix(struct error *error, const char *format, ...) {
  struct error inner = *error;
  char prefix[sizeof error->message];
  va_list args;
  va_start(args, format);
  vsnprintf(prefix, sizeof prefix, format, args);
  va_end(args);
  error_set(error, inner.code, "%s%s", prefix, inner.message);
}
