/* SEC-DED's fast path. Each instruction set supplies pass_and_encode() for one granule; the loops
 * around it are shared. */
#include <string.h>

#include "memory/secded.h"

/* The 32 check bytes of a granule. */
typedef uint64_t checks __attribute__((vector_size(32)));

/* What is done with the granule on the way: it is copied to `to`, copied there past the cache, or
 * added word by word into the four sums that `to` points at. */
enum sink { COPY, COPY_PAST_CACHE, ADD };

#define INLINE static inline __attribute__((always_inline))

#if defined(__AVX512VBMI__) && defined(__GFNI__)
#include <immintrin.h>

/* GF2P8AFFINEQB takes an 8x8 bit matrix whose byte 7 - r lists the inputs of output bit r. */
#define INPUT(p, r, i) ((uint64_t)(SECDED_COLUMN(p, i) >> (r)&1) << (i))
#define ROW(p, r)                                                                                  \
  ((INPUT(p, r, 0) | INPUT(p, r, 1) | INPUT(p, r, 2) | INPUT(p, r, 3) | INPUT(p, r, 4) |           \
    INPUT(p, r, 5) | INPUT(p, r, 6) | INPUT(p, r, 7))                                              \
   << 8 * (7 - (r)))
#define MATRIX(p)                                                                                  \
  (ROW(p, 0) | ROW(p, 1) | ROW(p, 2) | ROW(p, 3) | ROW(p, 4) | ROW(p, 5) | ROW(p, 6) | ROW(p, 7))
#define GATHER(j) (UINT64_C(0x3830282018100800) + UINT64_C(0x0101010101010101) * (j))

/* Transposing eight words puts byte j of each into lane j, where one instruction applies that
 * byte's own matrix. The check bytes are then the XOR of the eight lanes. */
INLINE void pass_and_encode(enum sink sink, uint8_t *to, const uint8_t *from, checks *out) {
  static const uint64_t matrices[8] = {SECDED_EACH_BYTE(MATRIX)};
  static const uint64_t transpose[8] = {SECDED_EACH_BYTE(GATHER)};
  __m512i v[4];
  __m512i total = _mm512_setzero_si512();
  for (size_t i = 0; i < 4; i++) {
    v[i] = _mm512_loadu_si512(from + 64 * i);
    if (sink == ADD)
      total = _mm512_add_epi64(total, v[i]);
    else if (sink == COPY_PAST_CACHE)
      _mm512_stream_si512((__m512i *)to + i, v[i]);
    else
      _mm512_storeu_si512(to + 64 * i, v[i]);
    v[i] = _mm512_permutexvar_epi8(_mm512_loadu_si512(transpose), v[i]);
    v[i] = _mm512_gf2p8affine_epi64_epi8(v[i], _mm512_loadu_si512(matrices), 0);
  }
  if (sink == ADD)
    *(checks *)to +=
        (checks)_mm512_castsi512_si256(total) + (checks)_mm512_extracti64x4_epi64(total, 1);
  __m512i low = _mm512_unpacklo_epi64(v[0], v[1]) ^ _mm512_unpackhi_epi64(v[0], v[1]);
  __m512i high = _mm512_unpacklo_epi64(v[2], v[3]) ^ _mm512_unpackhi_epi64(v[2], v[3]);
  __m512i sum = _mm512_permutex2var_epi64(low, _mm512_setr_epi64(0, 1, 8, 9, 4, 5, 12, 13), high) ^
                _mm512_permutex2var_epi64(low, _mm512_setr_epi64(2, 3, 10, 11, 6, 7, 14, 15), high);
  *out = (checks)(_mm512_castsi512_si256(sum) ^ _mm512_extracti64x4_epi64(sum, 1));
}

#elif defined(__AVX2__)
#include <immintrin.h>

/* SECDED_EXTRA depends only on a bit's group, and bits i and i + 4 share one. So a byte's two
 * nibbles can be XORed and looked up together. */
INLINE __m256i extra(const uint8_t *table, __m256i bytes) {
  __m256i both_lanes = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table));
  return _mm256_shuffle_epi8(both_lanes,
                             (bytes ^ _mm256_srli_epi16(bytes, 4)) & _mm256_set1_epi8(15));
}

/* Interleaving two registers splits their contents by the top bit of the position in a lane. */
#define LOW _mm256_unpacklo_epi8
#define HIGH _mm256_unpackhi_epi8

/* Four rounds of interleaving would put byte j of all 32 words into a register of its own. We XOR
 * on the way, since only five sums of bytes are needed. They are byte 0, all eight, and those whose
 * number has the bit 1, 2 or 4 set. The last two instructions put the words back in order. */
INLINE void pass_and_encode(enum sink sink, uint8_t *to, const uint8_t *from, checks *out) {
#define EXTRAS(byte) SECDED_TABLE(SECDED_EXTRA, byte, 0)
  static const uint8_t extras[8][16] = {SECDED_EACH_BYTE(EXTRAS)};
  __m256i zero[2];
  __m256i fours[2];
  __m256i twos[2];
  __m256i all[2];
  __m256i v[8];
  for (size_t i = 0; i < 8; i++) {
    v[i] = _mm256_loadu_si256((const __m256i *)from + i);
    if (sink == ADD)
      *(checks *)to += (checks)v[i];
    else if (sink == COPY_PAST_CACHE)
      _mm256_stream_si256((__m256i *)to + i, v[i]);
    else
      _mm256_storeu_si256((__m256i *)to + i, v[i]);
  }
  for (size_t odd = 0; odd < 2; odd++) { /* a lane holds an even word and an odd one */
    __m256i words[4];
    for (size_t i = 0; i < 4; i++)
      words[i] = odd ? HIGH(v[i], v[i + 4]) : LOW(v[i], v[i + 4]);
    __m256i low[2] = {LOW(words[0], words[2]), LOW(words[1], words[3])};
    __m256i high[2] = {HIGH(words[0], words[2]), HIGH(words[1], words[3])};
    zero[odd] = LOW(low[0], low[1]);
    fours[odd] = LOW(high[0], high[1]) ^ HIGH(high[0], high[1]);
    twos[odd] = HIGH(low[0] ^ high[0], low[1] ^ high[1]);
    all[odd] = LOW(low[0] ^ high[0], low[1] ^ high[1]) ^ twos[odd];
  }
  __m256i ones = HIGH(all[0], all[1]);
  __m256i sum = LOW(all[0], all[1]) ^ ones ^ extra(extras[1], ones) ^
                extra(extras[2], LOW(twos[0], twos[1]) ^ HIGH(twos[0], twos[1])) ^
                extra(extras[4], LOW(fours[0], fours[1]) ^ HIGH(fours[0], fours[1])) ^
                extra(extras[0], LOW(zero[0], zero[1]));
  const __m128i order = _mm_setr_epi8(0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15);
  *out = (checks)_mm256_shuffle_epi8(_mm256_permute4x64_epi64(sum, 0xd8),
                                     _mm256_broadcastsi128_si256(order));
}

#else

INLINE void pass_and_encode(enum sink sink, uint8_t *to, const uint8_t *from, checks *out) {
  /* Encoding a private copy means that the bits checked are the bits delivered. */
  uint64_t granule[GRANULE_BYTES / 8];
  memcpy(granule, from, sizeof granule);
  if (sink != ADD)
    memcpy(to, granule, sizeof granule);
  for (size_t word = 0; sink == ADD && word < sizeof *out; word++)
    (*(checks *)to)[0] += granule[word];
  for (size_t word = 0; word < sizeof *out; word++)
    ((uint8_t *)out)[word] = secded_encode((const uint8_t *)&granule[word]);
}

#endif

INLINE bool verify(enum sink sink, uint8_t *out, const uint8_t *data, const uint8_t *check,
                   size_t bytes) {
  checks wrong = {0};
  for (size_t at = 0; at < bytes; at += GRANULE_BYTES, check += sizeof(checks)) {
    checks computed;
    checks stored;
    code_prefetch(data + at);
    __builtin_prefetch(check + PREFETCH_BYTES / 8);
    pass_and_encode(sink, sink == ADD ? out : out + at, data + at, &computed);
    memcpy(&stored, check, sizeof stored);
    wrong |= computed ^ stored;
  }
  return (wrong[0] | wrong[1] | wrong[2] | wrong[3]) == 0;
}

static bool load(uint8_t *out, const uint8_t *data, const uint8_t *check, size_t bytes) {
  return verify(COPY, out, data, check, bytes);
}

static bool load_sum(uint64_t *sum, const uint8_t *data, const uint8_t *check, size_t bytes) {
  checks sums = {0};
  bool clean = verify(ADD, (uint8_t *)&sums, data, check, bytes);
  *sum = sums[0] + sums[1] + sums[2] + sums[3];
  return clean;
}

INLINE void encode(enum sink sink, uint8_t *data, uint8_t *check, const uint8_t *in, size_t bytes) {
  for (size_t at = 0; at < bytes; at += GRANULE_BYTES, check += sizeof(checks)) {
    checks computed;
    if (sink == COPY)
      code_prefetch(data + at);
    __builtin_prefetch(check + PREFETCH_BYTES / 8);
    pass_and_encode(sink, data + at, in + at, &computed);
    memcpy(check, &computed, sizeof computed);
  }
}

static void store(uint8_t *data, uint8_t *check, const uint8_t *in, size_t bytes) {
  encode(COPY, data, check, in, bytes);
}

static void store_past_cache(uint8_t *data, uint8_t *check, const uint8_t *in, size_t bytes) {
  encode(COPY_PAST_CACHE, data, check, in, bytes);
}

const struct code_kernels ISA_NAME(secded_kernels) = {load, store, store_past_cache, load_sum};
