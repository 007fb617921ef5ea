/* Failures as values. A function that can fail returns false and fills a caller's `struct error`
 * with the exit code that the failure deserves and one message for the user. */
#pragma once

#include "base/text.h"

enum exit_code {
  CODE_OK = 0,
  CODE_SYSTEM = 1,
  CODE_BAD_INPUT = 2,
  CODE_UNRECOVERABLE = 3,
  CODE_CORRUPT = 4,
  CODE_SUSPECT = 5,
  CODE_STOPPED = 6,
  CODE_SLOWER = 7,
};

struct error {
  enum exit_code code;
  char message[1020];
};

void error_set(struct error *error, enum exit_code code, const char *format, ...) PRINTF_LIKE(3);

/* Puts context, such as "FILE:LINE: ", in front of the message. */
void error_prefix(struct error *error, const char *format, ...) PRINTF_LIKE(2);

/* Each of these fills in the error and yields false, as in `return fail_input(error, ...)`. They
 * are macros so that the compiler and the analyser can see the false. */
#define fail_input(error, ...) (error_set(error, CODE_BAD_INPUT, __VA_ARGS__), false)
#define fail_system(error, ...) (error_set(error, CODE_SYSTEM, __VA_ARGS__), false)
#define fail_damaged(error, ...) (error_set(error, CODE_CORRUPT, __VA_ARGS__), false)
#define fail_within(error, ...) (error_prefix(error, __VA_ARGS__), false)
