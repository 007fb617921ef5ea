/* Assertions that stay on in every build. A broken invariant is a defect in trainmem: it ends the
 * process with the file and line, and must never be taken for a hardware fault and retried. */
#pragma once

#include "base/error.h"

#define INVARIANT(condition)                                                                       \
  ((condition) ? (void)0 : invariant_fail(__FILE__, __LINE__, "%s", #condition))

/* For a broken invariant that deserves a sentence of its own. */
#define INVARIANT_FAIL(...) invariant_fail(__FILE__, __LINE__, __VA_ARGS__)

_Noreturn void invariant_fail(const char *file, int line, const char *format, ...) PRINTF_LIKE(3);

/* Passes a fatal failure to the handler. With none, or if it returns, the message goes to standard
 * error, and the caller must end the process. */
void invariant_report(const struct error *failure);

/* Lets a rank tell its supervisor or its output folder of a broken invariant or a lack of memory,
 * where a bare exit would look like a dead rank. It serves the calling thread, and should exit. */
void invariant_set_handler(void (*new_handler)(void *context, const struct error *defect),
                           void *context);
