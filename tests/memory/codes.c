/* The closed forms of each code, through the same functions as `trainmem ecc`. */
#include "memory/ecc/ddr5_ondie.h"
#include "memory/ecc/error_patterns.h"
#include "report/export/campaign_trials.h"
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
    return; /* the rest is 5e7 patterns, which the next test covers up to a common factor */
  check_all(&code_chipkill, 2, 0, 153 * 255 * 16, 153 * 255 * 255);
  check_all(&code_ssc_dsd, 2, 0, 0, 630 * 255 * 255);
}

/* A word's data symbols followed by its check symbols. */
struct codeword {
  uint8_t symbols[36];
};

static struct codeword encode_word(const struct code *code, const uint8_t *data) {
  struct codeword word = {0};
  code_encode_word(code, data, word.symbols);
  return word;
}

static struct codeword random_codeword(const struct code *code, struct random *random) {
  uint8_t data[32];
  for (size_t i = 0; i < sizeof data; i++)
    data[i] = (uint8_t)random_below(random, 256);
  return encode_word(code, data);
}

/* The word has several wrong symbols, so it must be either detected or miscorrected. */
static bool is_miscorrected(const struct code *code, struct codeword word,
                            const struct codeword *original) {
  uint64_t syndrome = 0;
  enum word_state state = code->decode(word.symbols, word.symbols + code->word_bytes, &syndrome);
  assert_true(state != WORD_CLEAN && memcmp(&word, original, sizeof word) != 0);
  return state == WORD_CORRECTED;
}

/* Multiplying an error by a constant multiplies its syndrome, and leaves the outcome the same. So
 * for each pair of positions, one random error in the first and all 255 in the second cover every
 * case. Of those 255, exactly one imitates a single error in each other position, unless the code
 * has the distance to detect them all. */
static void check_double_errors(const struct code *code, uint64_t miscorrected_of_255,
                                struct random *random) {
  for (uint64_t first = 0; first < code_symbols(code); first++) {
    for (uint64_t second = first + 1; second < code_symbols(code); second++) {
      struct codeword original = random_codeword(code, random);
      struct codeword word = original;
      uint64_t miscorrected = 0;
      word.symbols[first] ^= (uint8_t)(1 + random_below(random, 255));
      for (int error = 1; error < 256; error++) {
        word.symbols[second] = (uint8_t)(original.symbols[second] ^ error);
        miscorrected += is_miscorrected(code, word, &original);
      }
      assert_int_equal(miscorrected, miscorrected_of_255);
    }
  }
}

static void double_symbol_errors_meet_the_closed_form_at_every_pair_of_positions(void **state) {
  struct random random = test_random();
  check_double_errors(&code_ddr5, 10 - 2, &random);
  check_double_errors(&code_chipkill, 18 - 2, &random);
  check_double_errors(&code_ssc_dsd, 0, &random);
}

/* Errors in the four check symbols are miscorrected only if they are the check symbols of a single
 * data symbol: 32 * 255 of 255^4, or 1.93e-6. No two of those agree in their first two symbols. So
 * with those two taken from one such pattern, exactly one choice of the other two is miscorrected.
 */
static void ssc_dsd_miscorrects_only_four_errors_that_imitate_one(void **state) {
  struct random random = test_random();
  for (int round = 0; round < test_rounds(16); round++) {
    uint8_t one_symbol[32] = {0};
    one_symbol[random_below(&random, 32)] = (uint8_t)(1 + random_below(&random, 255));
    struct codeword imitated = encode_word(&code_ssc_dsd, one_symbol);
    struct codeword original = random_codeword(&code_ssc_dsd, &random);
    struct codeword word = original;
    word.symbols[32] ^= imitated.symbols[32];
    word.symbols[33] ^= imitated.symbols[33];
    for (int third = 1; third < 256; third++) {
      for (int fourth = 1; fourth < 256; fourth++) {
        word.symbols[34] = (uint8_t)(original.symbols[34] ^ third);
        word.symbols[35] = (uint8_t)(original.symbols[35] ^ fourth);
        assert_int_equal(is_miscorrected(&code_ssc_dsd, word, &original),
                         third == imitated.symbols[34] && fourth == imitated.symbols[35]);
      }
    }
  }
}

static void ssc_dsd_by_sampling(void **state) {
  uint64_t seed = test_random().key;
  assert_int_equal(patterns_sample(&code_ssc_dsd, 3, 1000000, seed).detected, 1000000);
  if (test_rounds(10) < 10)
    return; /* a rate this low takes 4e7 samples to measure; the test above checks it exactly */
  struct pattern_counts counts = patterns_sample(&code_ssc_dsd, 4, 40000000, seed);
  double expected = 1.93e-6 * 40000000;
  assert_near(counts.miscorrected, expected, 4 * sqrt(expected));
  assert_int_equal(counts.corrected + counts.undetected, 0);
}

/* As for any two check symbols, (n - 2) / (q - 1) of double errors look like single ones. */
static void hbm3_corrects_a_16_bit_symbol_and_meets_the_closed_form_for_two(void **state) {
  enum { SAMPLES = 1000000 };
  double expected = SAMPLES * 16 / 65535.0;
  check_all(&code_hbm3, 1, 18 * 65535, 0, 18 * 65535);
  struct pattern_counts counts = patterns_sample(&code_hbm3, 2, SAMPLES, test_random().key);
  assert_int_equal(counts.detected + counts.miscorrected, SAMPLES);
  assert_near(counts.miscorrected, expected, 5 * sqrt(expected));
}

enum { ON_DIE_CODEWORD_BYTES = DDR5_ONDIE_WORD_BYTES + DDR5_ONDIE_CHECK_BYTES };

static void random_on_die_codeword(uint8_t *codeword, struct random *random) {
  uint8_t data[DDR5_ONDIE_WORD_BYTES];
  for (size_t i = 0; i < sizeof data; i++)
    data[i] = (uint8_t)random_below(random, 256);
  code_encode_word(&code_ddr5_ondie, data, codeword);
}

/* Two wrong bits have the syndrome of a third about as often as a random one would: 126 in 255. */
static void a_chip_corrects_one_bit_and_makes_half_of_double_errors_triple(void **state) {
  enum { BITS = 8 * ON_DIE_WORD_BYTES };
  int triples = 0;
  for (int first = 0; first < BITS; first++) {
    for (int second = first; second < BITS; second++) {
      uint8_t bytes[ON_DIE_WORD_BYTES] = {0};
      int wrong = 0;
      bytes[first / 8] |= (uint8_t)(1 << first % 8);
      bytes[second / 8] |= (uint8_t)(1 << second % 8);
      assert_int_not_equal(ddr5_ondie_correct_chip(bytes, 0), 0);
      for (size_t i = 0; i < sizeof bytes; i++)
        wrong += __builtin_popcount(bytes[i]);
      assert_true(first == second ? wrong == 0 : wrong == 2 || wrong == 3);
      triples += wrong == 3;
    }
  }
  print_message("%d of %d double errors became triple\n", triples, BITS * (BITS - 1) / 2);
  assert_near(triples / (BITS * (BITS - 1) / 2.0), 126 / 255.0, 0.05);
}

static void the_rank_over_the_on_die_code_is_ddr5(void **state) {
  struct random random = test_random();
  uint8_t codeword[ON_DIE_CODEWORD_BYTES];
  random_on_die_codeword(codeword, &random);
  for (size_t at = 0; at < ON_DIE_WORD_BYTES; at++) {
    uint8_t symbols[DDR5_CHIPS];
    for (size_t chip = 0; chip < DDR5_CHIPS; chip++)
      symbols[chip] = codeword[chip * ON_DIE_WORD_BYTES + at];
    assert_memory_equal(encode_word(&code_ddr5, symbols).symbols, symbols, sizeof symbols);
  }
}

static void both_codes_correct_a_dead_chip_and_a_bit_in_every_other(void **state) {
  struct random random = test_random();
  for (size_t round = 0; round < 1000; round++) {
    uint8_t original[ON_DIE_CODEWORD_BYTES];
    uint8_t word[ON_DIE_CODEWORD_BYTES];
    size_t dead = round % DDR5_CHIPS;
    uint64_t syndrome = 0;
    random_on_die_codeword(original, &random);
    memcpy(word, original, sizeof word);
    for (size_t chip = 0; chip < DDR5_CHIPS; chip++) {
      uint64_t bit = 8 * chip * ON_DIE_WORD_BYTES + random_below(&random, 8 * ON_DIE_WORD_BYTES);
      word[bit / 8] ^= (uint8_t)(1 << bit % 8);
    }
    for (size_t at = 0; at < ON_DIE_WORD_BYTES; at++)
      word[dead * ON_DIE_WORD_BYTES + at] = (uint8_t)random_below(&random, 256);
    word[DDR5_CHIPS * ON_DIE_WORD_BYTES + dead] = (uint8_t)random_below(&random, 256);
    assert_int_equal(code_ddr5_ondie.decode(word, word + DDR5_ONDIE_WORD_BYTES, &syndrome),
                     WORD_CORRECTED);
    assert_memory_equal(word, original, sizeof word);
  }
  check_all(&code_ddr5_ondie, 1, 1360, 0, 1360);
  assert_int_equal(patterns_sample(&code_ddr5_ondie, 3, 50000, random.key).corrected, 50000);
}

/* The kernels look nibbles up in tables, and random data would miss some of their entries. */
static void every_nibble_in_every_place_has_the_reference_check_bytes(void **state) {
  enum { NIBBLES = 2 * GRANULE_BYTES, BYTES = 16 * GRANULE_BYTES };
  for (int code = 0; code < CODE_COUNT; code++) {
    for (size_t nibble = 0; nibble < NIBBLES; nibble++) {
      uint8_t in[BYTES] = {0};
      uint8_t stored[BYTES];
      uint8_t reference[BYTES / 2] = {0};
      for (size_t value = 0; value < 16; value++)
        in[value * GRANULE_BYTES + nibble / 2] = (uint8_t)(value << nibble % 2 * 4);
      code_kernels_for(codes[code], ISA_SCALAR)->store(stored, reference, in, BYTES);
      for (enum isa isa = isa_after(ISA_SCALAR); isa < ISA_COUNT; isa = isa_after(isa)) {
        uint8_t check[BYTES / 2] = {0};
        code_kernels_for(codes[code], isa)->store(stored, check, in, BYTES);
        assert_memory_equal(check, reference, sizeof check);
      }
    }
  }
}

/* Worked from the closed form. */
static void wilson_intervals(void **state) {
  assert_near(wilson_interval(81, 263).low, 0.2553, 5e-5);
  assert_near(wilson_interval(81, 263).high, 0.3662, 5e-5);
  assert_near(wilson_interval(0, 20).low, 0, 0);
  assert_near(wilson_interval(0, 20).high, 0.1611, 5e-5);
  assert_near(wilson_interval(29, 29).low, 0.8830, 5e-5);
}

RUN_TESTS(TEST(binary_codes), TEST(symbol_codes_exhaustively),
          TEST(double_symbol_errors_meet_the_closed_form_at_every_pair_of_positions),
          TEST(ssc_dsd_miscorrects_only_four_errors_that_imitate_one), TEST(ssc_dsd_by_sampling),
          TEST(every_nibble_in_every_place_has_the_reference_check_bytes),
          TEST(hbm3_corrects_a_16_bit_symbol_and_meets_the_closed_form_for_two),
          TEST(a_chip_corrects_one_bit_and_makes_half_of_double_errors_triple),
          TEST(the_rank_over_the_on_die_code_is_ddr5),
          TEST(both_codes_correct_a_dead_chip_and_a_bit_in_every_other), TEST(wilson_intervals))
