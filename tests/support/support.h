/* What all tests share: cmocka, a scratch folder, and a seed. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json_util.h"
#include "base/numbers.h"
#include "base/random.h"
#include "base/text.h"

#define FIXTURES SOURCE_DIR "/tests/fixtures"

/* Each test runs in an empty folder of its own, which is removed afterwards. */
int scratch_enter(void **state);
int scratch_leave(void **state);
#define TEST(function) cmocka_unit_test_setup_teardown(function, scratch_enter, scratch_leave)
#define RUN_TESTS(...) RUN_TESTS_AFTER(NULL, __VA_ARGS__)
#define RUN_TESTS_AFTER(setup, ...)                                                                \
  int main(int count, char **words) {                                                              \
    const struct CMUnitTest tests[] = {__VA_ARGS__};                                               \
    if (count > 1)                                                                                 \
      cmocka_set_test_filter(words[1]);                                                            \
    return cmocka_run_group_tests(tests, setup, NULL);                                             \
  }

/* Unlike cmocka's own, this tells the analyser that a failed check does not return. */
_Noreturn void fail_at(const char *file, int line, const char *format, ...) PRINTF_LIKE(3);
#define check(condition, ...) ((condition) ? (void)0 : fail_at(__FILE__, __LINE__, __VA_ARGS__))

/* These two expect a `struct error error` in scope. */
#define assert_ok(call) check(call, "%s", error.message)
#define assert_refused(call, words)                                                                \
  (check(!(call), "accepted, but should say: %s", words),                                          \
   check(error.code == CODE_BAD_INPUT && strstr(error.message, words),                             \
         "expected '%s' and code 2, got '%s' and %d", words, error.message, error.code))
#define assert_contains(text, words)                                                               \
  check(strstr(text, words), "expected '%s' in:\n%s", words, text)
#define assert_near(value, expected, tolerance)                                                    \
  check(fabs((double)(value) - (double)(expected)) <= (tolerance), "%s is %.9g, not %.9g", #value, \
        (double)(value), (double)(expected))

/* Seeded by TRAINMEM_TEST_SEED, or else by 1. It prints the seed. */
struct random test_random(void);

/* `usual` times TRAINMEM_TEST_EFFORT, for a longer or shorter search. */
int test_rounds(int usual);

void write_bytes(const char *name, const void *data, size_t bytes);
void write_text(const char *name, const char *text);

/* Both are freed when the test ends. */
char *read_text(const char *name, size_t *bytes);
json_t *keep(json_t *value);

json_t *read_json(const char *name);
json_t *read_json_lines(const char *name); /* as an array */

/* Writes EDAC's files for a controller with two DIMMs. The second, CPU0_DIMM_B1, has the errors. */
void write_edac(const char *root, unsigned corrected, unsigned uncorrected);
