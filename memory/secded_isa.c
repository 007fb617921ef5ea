/* SEC-DED's fast path. Each instruction set supplies copy_and_encode() for one granule; the loops
 * around it are shared. */
#include <string.h>

#include "memory/secded.h"

/* The 32 check bytes of a granule. */
typedef uint64_t checks __attribute__((vector_size(32)));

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
INLINE void copy_and_encode(uint8_t *to, const uint8_t *from, checks *out) {
  static const uint64_t matrices[8] = {SECDED_PATTERNS(MATRIX)};
  static const uint64_t transpose[8] = {GATHER(0), GATHER(1), GATHER(2), GATHER(3),
                                        GATHER(4), GATHER(5), GATHER(6), GATHER(7)};
  __m512i v[4];
  for (size_t i = 0; i < 4; i++) {
    v[i] = _mm512_loadu_si512(from + 64 * i);
    _mm512_storeu_si512(to + 64 * i, v[i]);
    v[i] = _mm512_permutexvar_epi8(_mm512_loadu_si512(transpose), v[i]);
    v[i] = _mm512_gf2p8affine_epi64_epi8(v[i], _mm512_loadu_si512(matrices), 0);
  }
  __m512i low = _mm512_unpacklo_epi64(v[0], v[1]) ^ _mm512_unpackhi_epi64(v[0], v[1]);
  __m512i high = _mm512_unpacklo_epi64(v[2], v[3]) ^ _mm512_unpackhi_epi64(v[2], v[3]);
  __m512i sum = _mm512_permutex2var_epi64(low, _mm512_setr_epi64(0, 1, 8, 9, 4, 5, 12, 13), high) ^
                _mm512_permutex2var_epi64(low, _mm512_setr_epi64(2, 3, 10, 11, 6, 7, 14, 15), high);
  *out = (checks)(_mm512_castsi512_si256(sum) ^ _mm512_extracti64x4_epi64(sum, 1));
}

#elif defined(__AVX2__)
#include <immintrin.h>

INLINE __m256i look_up(const uint8_t *table, __m256i nibbles) {
  __m256i both_lanes = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table));
  return _mm256_shuffle_epi8(both_lanes, nibbles & _mm256_set1_epi8(15));
}

/* Four perfect shuffles put byte j of all 32 words into register j, where two byte shuffles look
 * up its nibbles. The last two instructions put the words back in order. */
INLINE void copy_and_encode(uint8_t *to, const uint8_t *from, checks *out) {
  __m256i v[8];
  for (size_t i = 0; i < 8; i++) {
    v[i] = _mm256_loadu_si256((const __m256i *)from + i);
    _mm256_storeu_si256((__m256i *)to + i, v[i]);
  }
  for (int pass = 0; pass < 4; pass++) {
    __m256i next[8];
    for (size_t i = 0; i < 4; i++) {
      next[2 * i] = _mm256_unpacklo_epi8(v[i], v[i + 4]);
      next[2 * i + 1] = _mm256_unpackhi_epi8(v[i], v[i + 4]);
    }
    for (size_t i = 0; i < 8; i++)
      v[i] = next[i];
  }
  __m256i sum = _mm256_setzero_si256();
  for (size_t j = 0; j < 8; j++)
    sum ^= look_up(secded_nibbles[j][0], v[j]) ^
           look_up(secded_nibbles[j][1], _mm256_srli_epi16(v[j], 4));
  const __m128i order = _mm_setr_epi8(0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15);
  *out = (checks)_mm256_shuffle_epi8(_mm256_permute4x64_epi64(sum, 0xd8),
                                     _mm256_broadcastsi128_si256(order));
}

#else

INLINE void copy_and_encode(uint8_t *to, const uint8_t *from, checks *out) {
  /* Encoding a private copy means that the bits checked are the bits delivered. */
  uint8_t granule[GRANULE_BYTES];
  memcpy(granule, from, sizeof granule);
  memcpy(to, granule, sizeof granule);
  for (size_t word = 0; word < sizeof *out; word++)
    ((uint8_t *)out)[word] = secded_encode(granule + 8 * word);
}

#endif

static bool load(uint8_t *out, const uint8_t *data, const uint8_t *check, size_t bytes) {
  checks wrong = {0};
  for (size_t at = 0; at < bytes; at += GRANULE_BYTES, check += sizeof(checks)) {
    checks computed;
    checks stored;
    code_prefetch(data + at);
    __builtin_prefetch(check + PREFETCH_BYTES / 8);
    copy_and_encode(out + at, data + at, &computed);
    memcpy(&stored, check, sizeof stored);
    wrong |= computed ^ stored;
  }
  return (wrong[0] | wrong[1] | wrong[2] | wrong[3]) == 0;
}

static void store(uint8_t *data, uint8_t *check, const uint8_t *in, size_t bytes) {
  for (size_t at = 0; at < bytes; at += GRANULE_BYTES, check += sizeof(checks)) {
    checks computed;
    code_prefetch(data + at);
    __builtin_prefetch(check + PREFETCH_BYTES / 8);
    copy_and_encode(data + at, in + at, &computed);
    memcpy(check, &computed, sizeof computed);
  }
}

const struct code_kernels ISA_NAME(secded_kernels) = {load, store};
