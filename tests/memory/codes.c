/* The closed forms of each code, through the same functions as `trainmem ecc`. */
#include "memory/ecc/error_patterns.h"
#include "report/export/trials.h"
#include "tests/support/support.h"

static void check_all(const struct code *code, uint64_t errors, uint64_t corrected,
                      uint64_t miscorrected, uint64_t patterns) {
  struct pattern_counts counts = patterns_try_all(code, errors);
  assert_near(patterns_possible(code, errors), patterns, 0.01);
  assert_int_equal(counts.patterns, patterns);
  assert_int_equal(counts.corrected, corrected);
  assert_int_equal(counts.miscorrected, miscorrected);
  assert_int_equal(counts.detected, patterns - corrected - miscorrected);
}

static void binary_codes(void **state) {
  check_all(&code_secded, 1, 72, 0, 72);
  check_all(&code_secded, 2, 0, 0, 2556);
  check_all(&code_secded, 3, 0, 4 * patterns_try_all(&code_secded, 4).undetected, 59640);
  check_all(&code_crc, 1, 0, 0, 2080);
  assert_int_equal(patterns_sample(&code_crc, 5, 20000, 1).detected, 20000);
  assert_int_equal(patterns_try_all(&code_none, 2).undetected, 2016);
}

/* With two check symbols, (n - 2) / 255 of double errors look like single ones. */
static void symbol_codes_exhaustively(void **state) {
  check_all(&code_ddr5, 1, 10 * 255, 0, 10 * 255);
  check_all(&code_ddr5, 2, 0, 45 * 255 * 8, 45 * 255 * 255);
  check_all(&code_chipkill, 1, 18 * 255, 0, 18 * 255);
  check_all(&code_ssc_dsd, 1, 36 * 255, 0, 36 * 255);
  if (test_rounds(10) < 10)
    skip(); /* the rest is 5e7 patterns */
  check_all(&code_chipkill, 2, 0, 153 * 255 * 16, 153 * 255 * 255);
  check_all(&code_ssc_dsd, 2, 0, 0, 630 * 255 * 255);
}

static void ssc_dsd_by_sampling(void **state) {
  uint64_t seed = test_random().key;
  assert_int_equal(patterns_sample(&code_ssc_dsd, 3, 1000000, seed).detected, 1000000);
  if (test_rounds(10) < 10)
    skip();
  struct pattern_counts counts = patterns_sample(&code_ssc_dsd, 4, 40000000, seed);
  double expected = 1.93e-6 * 40000000;
  assert_near(counts.miscorrected, expected, 4 * sqrt(expected));
  assert_int_equal(counts.corrected + counts.undetected, 0);
}

/* Worked from the closed form. */
static void wilson_intervals(void **state) {
  assert_near(wilson_interval(81, 263).low, 0.2553, 5e-5);
  assert_near(wilson_interval(81, 263).high, 0.3662, 5e-5);
  assert_near(wilson_interval(0, 20).low, 0, 0);
  assert_near(wilson_interval(0, 20).high, 0.1611, 5e-5);
  assert_near(wilson_interval(29, 29).low, 0.8830, 5e-5);
}

RUN_TESTS(TEST(binary_codes), TEST(symbol_codes_exhaustively), TEST(ssc_dsd_by_sampling),
          TEST(wilson_intervals))
