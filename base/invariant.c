#include "base/invariant.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local void (*handler)(void *context, const struct error *defect);
static _Thread_local void *handler_context;

void invariant_set_handler(void (*new_handler)(void *context, const struct error *defect),
                           void *context) {
  handler = new_handler;
  handler_context = context;
}

void invariant_report(const struct error *failure) {
  void (*report)(void *, const struct error *) = handler;
  handler = NULL; /* in case reporting fails too */
  if (report)
    report(handler_context, failure);
  fprintf(stderr, "trainmem: %s\n", failure->message);
}

void invariant_fail(const char *file, int line, const char *format, ...) {
  const char *slash = strrchr(file, '/');
  char text[512];
  TEXT_FORMAT_VARARGS(text, format);

  struct error defect;
  error_set(&defect, CODE_SYSTEM,
            "internal error at %s:%d: %s. This is a defect in trainmem; please report it, with the "
            "command",
            slash ? slash + 1 : file, line, text);
  invariant_report(&defect);
  abort();
}
