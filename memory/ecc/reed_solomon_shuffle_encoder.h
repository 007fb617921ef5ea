/* The Reed-Solomon encoder for instruction sets that multiply in GF(256) by looking up nibbles:
 * AVX2, AVX-512 without GFNI, and NEON. A look-up multiplies a whole lane by one constant, so the
 * work is to fill lanes with symbols that need the same constant, in as few shuffles as can be.
 *
 * Think of a granule as eight rows of two lanes. A row is one word of ssc-dsd, two of chipkill or
 * four of ddr5.
 *
 * 1. Transpose it into eight columns, in three rounds of zips. A lane of column k has byte 2k of
 *    all eight rows in its lower half, and byte 2k + 1 in its upper half. Parting the halves would
 *    take a fourth round, which costs more than step 3.
 * 2. Multiply each column by the constants of its even symbol, and add the columns up. The lower
 *    halves then hold the check symbols of the even symbols. The upper halves hold those that the
 *    odd symbols would have if each stood one place earlier.
 * 3. Move the odd symbols to their places, by one step of the code's shift register, and add the
 *    halves.
 * 4. Put the check symbols in address order, and add the two lanes if a word spans both.
 *
 * All the symbols of a codeword XOR to zero, so one check symbol always comes without multiplying.
 *
 * AVX2 has a column to a register. AVX-512 has two, and adds them in step 4. NEON has one lane of a
 * column, and so takes steps 1 to 3 twice. */
#pragma once

#include "memory/ecc/byte_shuffles.h"
#include "memory/ecc/code_loops.h"
#include "memory/ecc/reed_solomon.h"

enum { RS_PASSES = GRANULE_VECTORS / BATCH_VECTORS };

/* Step 1, for every RS_PASSES-th register from `rows` on. */
INLINE void rs_transpose(const words *rows, octets *columns) {
  octets twos[BATCH_VECTORS];  /* bytes 0 to 7 of two rows, then bytes 8 to 15, and so on */
  octets fours[BATCH_VECTORS]; /* bytes 0 to 3 of four rows, then bytes 4 to 7, and so on */
  for (size_t i = 0; i < BATCH_VECTORS; i += 2) {
    twos[i] = zip_low(1, (octets)rows[i * RS_PASSES], (octets)rows[(i + 1) * RS_PASSES]);
    twos[i + 1] = zip_high(1, (octets)rows[i * RS_PASSES], (octets)rows[(i + 1) * RS_PASSES]);
  }
  for (size_t i = 0; i < BATCH_VECTORS; i += 2) {
    size_t from = i / 4 * 4 + i / 2 % 2;
    fours[i] = zip_low(2, twos[from], twos[from + 2]);
    fours[i + 1] = zip_high(2, twos[from], twos[from + 2]);
  }
  for (size_t i = 0; i < 4; i++) {
#if defined(ISA_IS_avx512bw)
    /* A register held two rows, so the last round is within it. The even rows come out first. */
    const __m512i order = _mm512_setr_epi32(0, 8, 1, 9, 4, 12, 5, 13, 2, 10, 3, 11, 6, 14, 7, 15);
    columns[i] = (octets)_mm512_permutexvar_epi32(order, (__m512i)fours[i]);
#else
    columns[2 * i] = zip_low(4, fours[i], fours[i + 4]);
    columns[2 * i + 1] = zip_high(4, fours[i], fours[i + 4]);
#endif
  }
}

INLINE octets rs_times(octets low_table, octets high_table, octets values) {
  return look_up(low_table, values & 15) ^ look_up(high_table, values >> 4);
}

/* Multiplies by a, which is 2: a shift, and the field's polynomial wherever the top bit falls out.
 */
INLINE octets rs_doubled(octets values) {
  typedef int8_t signed_octets __attribute__((vector_size(VECTOR_BYTES)));
  return (values + values) ^ ((octets)((signed_octets)values < 0) & 0x1d);
}

/* Makes the compiler finish a sum before it starts on the next terms. It would otherwise compute
 * all the terms first, and run out of registers. */
INLINE octets rs_settled(octets sum) {
  __asm__("" : "+" VECTOR_CONSTRAINT(sum));
  return sum;
}

/* Step 2, for the `count` registers of one word. Gives every check symbol but the first, and
 * returns the XOR of the columns. */
INLINE octets rs_sum_columns(const struct rs_shuffles *tables, int checks, size_t pass,
                             const octets *columns, size_t count, octets *sums) {
  octets parity = {0};
  for (size_t k = 0; k < count; k++) {
    size_t column = k * RS_COLUMNS / BATCH_VECTORS;
    parity = rs_settled(parity ^ columns[k]);
    for (int i = 1; i < checks; i++) {
      const words *low_table = (const words *)tables->columns[i][0][column][pass];
      const words *high_table = (const words *)tables->columns[i][1][column][pass];
      sums[i] = rs_settled(sums[i] ^ rs_times((octets)*low_table, (octets)*high_table, columns[k]));
    }
  }
  return parity;
}

/* The same for two check symbols, in ten look-ups instead of sixteen. Call the XOR of columns 0 to
 * k a prefix; the parity passes through them all anyway. The second check symbol is also a sum of
 * the prefixes times constants, and each of those is a^2 times the one before. A high nibble is
 * worth a^4 times a low one, so it shares a look-up with the low nibble two prefixes on. */
INLINE octets rs_sum_prefixes(const struct rs_shuffles *tables, const octets *columns, size_t count,
                              octets *sums) {
  octets prefix = {0};
  octets carried[RS_COLUMNS + 2] = {0};
  for (size_t k = 0; k < count + 2; k++) {
    octets nibbles = carried[k];
    if (k < count) {
      prefix ^= columns[k];
      nibbles ^= prefix;
      carried[k + 2] = shifted_down_4(prefix);
    }
    sums[1] = rs_settled(sums[1] ^ look_up(in_each_lane(tables->prefixes[k]), nibbles & 15));
  }
  return prefix;
}

/* Step 3. Gives the check symbols that words would have if their symbols stood one place later:
 * each moves up a place, and the last is fed back through the generator polynomial. */
INLINE void rs_move_one_place(const struct rs_shuffles *tables, int checks, octets parity,
                              const octets *sums, octets *moved) {
  int last = checks - 1;
  moved[last] = parity;
  for (int i = 0; i < last; i++) {
    const struct gf_factor *factor = &tables->feedback[i];
    if (checks == 2) /* the generator is (x + 1)(x + a), so the factor is a */
      moved[i] = rs_doubled(sums[last]);
    else
      moved[i] =
          rs_times(in_each_lane(factor->nibbles[0]), in_each_lane(factor->nibbles[1]), sums[last]);
    if (i > 0)
      moved[i] ^= sums[i - 1];
    moved[last] ^= moved[i];
  }
}

/* Steps 2 and 3. A lane of pairs[i] gets check symbols 2i and 2i + 1 of each of the eight rows. */
INLINE void rs_encode_columns(const struct rs_shuffles *tables, int checks, size_t pass,
                              const octets *columns, size_t count, octets *pairs) {
  octets sums[RS_MAX_CHECKS] = {0};
  octets moved[RS_MAX_CHECKS];
  bool by_prefixes = checks == 2 && BATCH_VECTORS == 8; /* they need a register for each column */
  octets parity = by_prefixes ? rs_sum_prefixes(tables, columns, count, sums)
                              : rs_sum_columns(tables, checks, pass, columns, count, sums);
  sums[0] = parity;
  for (int i = 1; i < checks; i++)
    sums[0] ^= sums[i];
  rs_move_one_place(tables, checks, parity, sums, moved);
  for (int i = 0; i < checks; i += 2)
    pairs[i / 2] = zip_low(1, sums[i], sums[i + 1]) ^ zip_high(1, moved[i], moved[i + 1]);
}

/* Step 4. pairs[pass] has one register for chipkill, and two for the other codes: those of a lane's
 * two words for ddr5, and the word's two pairs for ssc-dsd. */
#if defined(ISA_IS_neon)

INLINE void rs_store(int symbols, octets pairs[RS_PASSES][2], check_words *check) {
  if (symbols == 8) {
    octets low[2] = {zip_low(2, pairs[0][0], pairs[0][1]), zip_low(2, pairs[1][0], pairs[1][1])};
    octets high[2] = {zip_high(2, pairs[0][0], pairs[0][1]), zip_high(2, pairs[1][0], pairs[1][1])};
    check[0] = (check_words)zip_low(4, low[0], low[1]);
    check[1] = (check_words)zip_high(4, low[0], low[1]);
    check[2] = (check_words)zip_low(4, high[0], high[1]);
    check[3] = (check_words)zip_high(4, high[0], high[1]);
    return;
  }
  octets first = symbols == 16 ? pairs[0][0] : pairs[0][0] ^ pairs[1][0];
  octets second = symbols == 16 ? pairs[1][0] : pairs[0][1] ^ pairs[1][1];
  check[0] = (check_words)zip_low(2, first, second);
  check[1] = (check_words)zip_high(2, first, second);
}

#else

/* Gives a register of pairs as AVX2 has it, with two lanes and the rows in order. */
INLINE __m256i rs_two_lanes(octets pairs) {
#if defined(ISA_IS_avx512bw)
  __m256i sum =
      _mm512_castsi512_si256((__m512i)pairs) ^ _mm512_extracti64x4_epi64((__m512i)pairs, 1);
  return zip_halves(sum); /* the even rows with the odd ones */
#else
  return (__m256i)pairs;
#endif
}

INLINE void rs_store(int symbols, octets pairs[RS_PASSES][2], check_words *check) {
  __m256i first = rs_two_lanes(pairs[0][0]);
  if (symbols == 16) {
    check[0] = (check_words)zip_lanes(first);
    return;
  }
  __m256i second = rs_two_lanes(pairs[0][1]);
  __m256i low = _mm256_unpacklo_epi16(first, second);  /* rows 0 to 3 */
  __m256i high = _mm256_unpackhi_epi16(first, second); /* rows 4 to 7 */
  if (symbols == 8) {
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    check[0] = (check_words)_mm256_permutevar8x32_epi32(low, order);
    check[1] = (check_words)_mm256_permutevar8x32_epi32(high, order);
  } else {
    check[0] = (check_words)(_mm256_blend_epi32(low, high, 0xf0) ^
                             _mm256_permute2x128_si256(low, high, 0x21));
  }
}

#endif

INLINE void rs_encode_granule(const struct rs_tables *tables, int symbols, int checks,
                              const words *granule, uint8_t *check) {
  size_t words_in_lane = symbols == 8 ? 2 : 1;
  size_t count = BATCH_VECTORS / words_in_lane;
  octets pairs[RS_PASSES][2];
  for (size_t pass = 0; pass < RS_PASSES; pass++) {
    octets columns[BATCH_VECTORS];
    rs_transpose(granule + pass, columns);
    for (size_t word = 0; word < words_in_lane; word++)
      rs_encode_columns(&tables->shuffles, checks, pass, columns + word * count, count,
                        pairs[pass] + word);
  }
  rs_store(symbols, pairs, (check_words *)check);
}
