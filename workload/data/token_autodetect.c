#include "workload/data/token_autodetect.h"

#include <isa-l/crc.h>
#include <string.h>

#include "base/files.h"
#include "base/numbers.h"
#include "base/text.h"

enum { WINDOWS = 3, WINDOW_BYTES = 16384 };
enum { LARGEST_VOCABULARY = 1 << 22 }; /* several times that of any tokenizer */

/* A stretch of the file that starts on a multiple of 8 bytes. Zeros follow its last byte. */
struct sample_window {
  uint8_t data[WINDOW_BYTES + 8];
  size_t bytes;
};

/* In a pattern, '?' stands for any byte and '*' for any but zero. Each pattern is long enough
 * that token ids are most unlikely to spell it. */
#define SIGNATURE(offset, pattern, kind)                                                           \
  { offset, pattern, sizeof(pattern) - 1, kind }

static const struct signature {
  size_t offset;
  const char *pattern;
  size_t length;
  const char *kind;
} signatures[] = {
    SIGNATURE(0, "version https://git-lfs", "a Git LFS pointer (`git lfs pull` fetches the data)"),
    SIGNATURE(0, "PAR1", "a Parquet file"),
    SIGNATURE(0, "ARROW1", "an Arrow file"),
    SIGNATURE(0, "\xff\xff\xff\xff???\0*\0\0\0\0\0*\0", "an Arrow stream"),
    SIGNATURE(0, "FEA1", "a Feather file"),
    SIGNATURE(0, "Obj\x01", "an Avro file"),
    SIGNATURE(0, "\x89HDF\r\n", "an HDF5 file"),
    SIGNATURE(512, "\x89HDF\r\n", "an HDF5 file"),
    SIGNATURE(0, "ORC\n", "an ORC file"),
    SIGNATURE(0, "SQLite format 3", "an SQLite database"),
    SIGNATURE(16, "\xde\xc0\xef\xbe", "an LMDB database"),
    SIGNATURE(0, "\x1f\x8b\x08", "gzip-compressed"),
    SIGNATURE(0, "\x28\xb5\x2f\xfd", "zstd-compressed"),
    SIGNATURE(0, "\x50\x2a\x4d\x18", "zstd-compressed"),
    SIGNATURE(0, "\3757zXZ", "xz-compressed"),
    SIGNATURE(0, "]\0\0??\xff\xff\xff\xff\xff\xff\xff\xff", "LZMA-compressed"),
    SIGNATURE(0, "BZh?1AY&SY", "bzip2-compressed"),
    SIGNATURE(0, "\x04\x22\x4d\x18", "LZ4-compressed"),
    SIGNATURE(0, "\xff\x06\0\0sNaPpY", "Snappy-compressed"),
    SIGNATURE(0, "PK\x03\x04", "a zip archive, as .npz and PyTorch files are"),
    SIGNATURE(0, "7z\xbc\xaf\x27\x1c", "a 7-Zip archive"),
    SIGNATURE(0, "Rar!\x1a\x07", "a RAR archive"),
    SIGNATURE(257, "ustar", "a tar archive"),
    SIGNATURE(0, "\x80\x02\x8a\x0a\x6c\xfc", "a PyTorch pickle"),
    SIGNATURE(0, "cnumpy", "a Python pickle"),
    SIGNATURE(0, "]q\0(", "a Python pickle"),
    SIGNATURE(0, "\x80?]q\0", "a Python pickle"),
    SIGNATURE(0, "\x80?}q\0", "a Python pickle"),
    SIGNATURE(0, "\x80?cnumpy", "a Python pickle"),
    SIGNATURE(0, "\x80?ctorch", "a Python pickle"),
    SIGNATURE(0, "\x80\x04\x95????\0\0\0\0*", "a Python pickle"),
    SIGNATURE(0, "\x80\x05\x95????\0\0\0\0*", "a Python pickle"),
    SIGNATURE(0, "????\0\0\0\0{\"****", "a safetensors file"),
    SIGNATURE(0, "GGUF", "a GGUF model"),
    SIGNATURE(0, "\n?\n\x05<unk>", "a SentencePiece model"),
    SIGNATURE(0, "\n?\n\x05<pad>", "a SentencePiece model"),
    SIGNATURE(0, "MMIDIDX", "a Megatron index"),
    SIGNATURE(0, "\xc6\xd7\x34\x01", "an llm.c model"),
    SIGNATURE(0, "\xc7\xd7\x34\x01", "llm.c's debugging state"),
    SIGNATURE(0, "\xc8\xd7\x34\x01", "an llm.c tokenizer"),
    SIGNATURE(0, "\x8a\xd8\x34\x01", "an llm.c evaluation set"),
    SIGNATURE(0, "%PDF-", "a PDF document"),
    SIGNATURE(0, "\x89PNG", "a PNG image"),
    SIGNATURE(0, "\xff\xd8\xff???JFIF", "a JPEG image"),
    SIGNATURE(0, "\xff\xd8\xff???Exif", "a JPEG image"),
    SIGNATURE(0, "\177ELF", "a program"),
};

static bool has_signature(const struct sample_window *start, const struct signature *signature) {
  if (signature->offset + signature->length > start->bytes)
    return false;
  for (size_t i = 0; i < signature->length; i++) {
    uint8_t expected = (uint8_t)signature->pattern[i];
    uint8_t found = start->data[signature->offset + i];
    bool wildcard_fits = expected == '?' || (expected == '*' && found != 0);
    if (found != expected && !wildcard_fits)
      return false;
  }
  return true;
}

static uint32_t word_at(const struct sample_window *window, size_t offset) {
  uint32_t word = 0;
  memcpy(&word, window->data + offset, sizeof word);
  return word;
}

/* A TFRecord file has no signature, but starts with a 64-bit length and its masked CRC-32C. */
static bool is_tfrecord(const struct sample_window *start) {
  uint8_t length[8];
  memcpy(length, start->data, sizeof length);
  uint32_t crc = ~crc32_iscsi(length, sizeof length, UINT32_MAX);
  uint32_t masked = (crc >> 15 | crc << 17) + 0xa282ead8U;
  return word_at(start, sizeof length) == masked;
}

/* MosaicML's MDS shards and LitData's chunks start with a count of samples, and then the offset
 * of each sample. The offset after the last is the size of the file. */
static bool has_offset_table(int fd, const char *name, uint64_t bytes,
                             const struct sample_window *start) {
  uint64_t samples = word_at(start, 0);
  uint64_t table_end = 4 * (samples + 2);
  uint64_t first_offset = word_at(start, 4);
  if (samples == 0 || first_offset < table_end || first_offset >= bytes)
    return false;
  uint32_t last_offset = 0;
  struct error ignored;
  return file_read_at(fd, name, table_end - 4, &last_offset, 4, &ignored) && last_offset == bytes;
}

/* Text has tabs, line ends, form feeds and the escape that starts a colour, but no other code
 * below the space. */
static bool is_stray_control(uint32_t code) {
  return code < '\t' || (code > '\r' && code < ' ' && code != '\x1b');
}

/* Without its byte order mark, UTF-16 is the same as a character-level uint16 file. */
static bool is_utf16(const struct sample_window *start) {
  bool little_endian = start->data[0] == 0xff && start->data[1] == 0xfe;
  bool big_endian = start->data[0] == 0xfe && start->data[1] == 0xff;
  if (!little_endian && !big_endian)
    return false;
  size_t strays = 0;
  for (size_t at = 0; at + 2 <= start->bytes; at += 2) {
    uint32_t low = start->data[at + big_endian];
    uint32_t high = start->data[at + little_endian];
    strays += is_stray_control(high << 8 | low);
  }
  return strays <= start->bytes / 4096;
}

struct text_counts {
  uint64_t bytes;
  uint64_t controls;  /* control codes that text does not have */
  uint64_t malformed; /* bytes that are no part of a UTF-8 character */
  uint64_t blanks[2]; /* spaces and line ends, at even and at odd offsets */
};

/* The bytes in the UTF-8 character at `at`, printable or not; 0 if it is malformed. */
static size_t character_length(const uint8_t *at) {
  if (at[0] < 0x80)
    return 1;
  bool c1_control = at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0;
  return c1_control ? 2 : text_printable_length((const char *)at);
}

static void count_text(const struct sample_window *window, struct text_counts *counts) {
  for (size_t at = 0; at < window->bytes;) {
    uint8_t byte = window->data[at];
    size_t length = character_length(window->data + at);
    size_t step = max_u64(length, 1);
    /* A run of one padding id says nothing, and would outweigh the ids around it. */
    bool repeats = at >= 2 && memcmp(window->data + at, window->data + at - 2, 2) == 0;
    if (!repeats) {
      counts->bytes += step;
      counts->controls += is_stray_control(byte);
      counts->malformed += length == 0;
      counts->blanks[at % 2] += byte == ' ' || byte == '\n';
    }
    at += step;
  }
}

/* Token ids are malformed as UTF-8, or if all are small, half their bytes are control codes. Real
 * text has a few flaws, and a window may cut a character in two, so 1% of bytes may be flawed. */
static bool is_text(const struct sample_window *windows, uint64_t file_bytes) {
  if (file_bytes < 8) /* so few ids can all be printable by chance */
    return false;
  struct text_counts counts = {0};
  for (size_t i = 0; i < WINDOWS; i++)
    count_text(&windows[i], &counts);
  if (100 * (counts.controls + counts.malformed) <= counts.bytes)
    return true;
  if (counts.bytes < 256) /* too few for the weaker signs below */
    return false;
  bool utf8_with_separators =
      100 * counts.malformed <= counts.bytes && 3 * counts.controls < counts.bytes;
  bool has_words = 500 * min_u64(counts.blanks[0], counts.blanks[1]) > counts.bytes;
  bool other_encoding = has_words && 200 * counts.controls <= counts.bytes;
  return utf8_with_separators || other_encoding;
}

/* Counts over the file, read as 32-bit words. Padding says nothing about the type of the ids, so
 * zeros, repeats and small negative numbers are not counted. */
struct word_counts {
  uint64_t words;
  uint64_t wide_ids;
  uint64_t whole_floats;
  uint64_t at_odd_places; /* where an int64 has its upper half */
};

/* In a wide id the upper half is small, and nearly always below the lower half. In a pair of uint16
 * ids, either half is as likely to be the larger. */
static bool may_be_wide_id(uint32_t word, uint64_t vocabulary) {
  return word < max_u64(vocabulary, LARGEST_VOCABULARY) && word >> 16 < (word & UINT16_MAX);
}

/* An id as a float32, or the upper word of one as a float64, has a small positive exponent and ends
 * in zero bits. */
static bool may_be_whole_float(uint32_t word) {
  return word >= 0x3f800000 && word < 0x4b800000 && word % 8 == 0;
}

static struct word_counts count_words(const struct sample_window *windows, uint64_t vocabulary) {
  struct word_counts counts = {0};
  uint32_t previous = 0;
  for (const struct sample_window *window = windows; window < windows + WINDOWS; window++) {
    for (size_t at = 0; at + 4 <= window->bytes; at += 4) {
      uint32_t word = word_at(window, at);
      bool negative = word >= UINT32_MAX - UINT8_MAX;
      if (word == 0 || word == previous || negative)
        continue;
      previous = word;
      counts.words++;
      counts.wide_ids += may_be_wide_id(word, vocabulary);
      counts.whole_floats += may_be_whole_float(word);
      counts.at_odd_places += at % 8 != 0;
    }
  }
  return counts;
}

static bool nearly_all(uint64_t part, uint64_t whole) {
  return 8 * part > 7 * whole;
}

static const char *other_kind(int fd, const char *name, uint64_t bytes,
                              const struct sample_window *windows) {
  for (size_t i = 0; i < COUNT_OF(signatures); i++)
    if (has_signature(&windows[0], &signatures[i]))
      return signatures[i].kind;
  if (is_tfrecord(&windows[0]))
    return "a TFRecord file";
  if (has_offset_table(fd, name, bytes, &windows[0]))
    return "an MDS shard or a LitData chunk";
  if (is_utf16(&windows[0]))
    return "UTF-16 text";
  if (!is_text(windows, bytes))
    return NULL;
  bool json = windows[0].data[0] == '{' || windows[0].data[0] == '[';
  return json ? "JSON or JSON Lines text" : "text";
}

bool token_autodetect(int fd, const char *name, uint64_t bytes, uint64_t vocabulary,
                      struct detected_content *detected, struct error *error) {
  struct sample_window windows[WINDOWS] = {0};
  uint64_t last_start = bytes > WINDOW_BYTES ? bytes - WINDOW_BYTES : 0;
  uint64_t stride = max_u64(WINDOW_BYTES, last_start / (WINDOWS - 1) / 8 * 8);
  for (size_t i = 0; i < WINDOWS && i * stride < bytes; i++) {
    windows[i].bytes = min_u64(WINDOW_BYTES, bytes - i * stride);
    if (!file_read_at(fd, name, i * stride, windows[i].data, windows[i].bytes, error))
      return false;
  }
  struct word_counts counts = count_words(windows, vocabulary);
  detected->id_bytes = 2;
  if (nearly_all(counts.wide_ids, counts.words))
    detected->id_bytes = nearly_all(counts.words - counts.at_odd_places, counts.words) ? 8 : 4;
  detected->other_kind = other_kind(fd, name, bytes, windows);
  if (!detected->other_kind && counts.words >= 16 && nearly_all(counts.whole_floats, counts.words))
    detected->other_kind = "an array of floats";
  return true;
}
