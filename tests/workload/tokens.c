/* Token files as users bring them: each is read as the ids that were written, or refused by name.
 */
#include <sys/resource.h>

#include "tests/support/support.h"
#include "tests/support/token_samples.h"
#include "workload/data/token_file.h"

enum { COUNT = 6000, VOCABULARY = 200000 };

static uint32_t ids[COUNT];

static void draw_ids(struct random *random, uint32_t least, uint32_t limit) {
  for (size_t i = 0; i < COUNT; i++)
    ids[i] = least + (uint32_t)random_below(random, limit - least);
}

/* Keeps the first `kept` ids of each record of 100. */
static void pad_ids(size_t kept, uint32_t pad) {
  for (size_t i = 0; i < COUNT; i++)
    if (i % 100 >= kept)
      ids[i] = pad;
}

/* False if the path is refused. If it is accepted, it must hold exactly `ids`. */
static bool reads_back(const char *path, enum token_dtype dtype, struct error *error) {
  static uint32_t found[COUNT];
  struct token_file file;
  bool ok =
      token_file_open(&file, path, dtype, VOCABULARY, error) && token_file_check(&file, error);
  if (ok) {
    assert_int_equal(file.count, COUNT);
    for (uint64_t first = 0; first < COUNT; first += 75)
      assert_true(token_file_read(&file, first, 75, found + first, error));
    assert_memory_equal(found, ids, sizeof ids);
  }
  token_file_close(&file);
  return ok;
}

static void a_wide_raw_file_needs_its_dtype(void **state) {
  static const uint32_t ranges[][2] = {{0, 4}, {0, 50000}, {0, VOCABULARY}, {65536, 70000}};
  static const uint32_t pads[] = {0, 1, 65536, 151643};
  struct random random = test_random();
  struct error error;
  for (size_t range = 0; range < COUNT_OF(ranges); range++) {
    for (size_t pad = 0; pad <= COUNT_OF(pads); pad++) {
      draw_ids(&random, ranges[range][0], ranges[range][1]);
      if (pad < COUNT_OF(pads))
        pad_ids(40, pads[pad]);
      write_raw_ids("ids", 4, ids, COUNT);
      assert_refused(reads_back("ids", TOKEN_DTYPE_UNSET, &error), "data.dtype=uint32");
      assert_ok(reads_back("ids", TOKEN_UINT32, &error));
      assert_ok(reads_back("ids", TOKEN_INT32, &error));
      write_raw_ids("ids", 8, ids, COUNT);
      assert_refused(reads_back("ids", TOKEN_DTYPE_UNSET, &error), "data.dtype=int64");
      assert_ok(reads_back("ids", TOKEN_INT64, &error));
    }
  }
}

static void true_uint16_is_kept_whatever_its_ids_and_padding(void **state) {
  static const uint32_t ranges[][2] = {{0, 2}, {1, 5}, {32, 127}, {0, 50257}, {40000, 65536}};
  static const uint32_t pads[] = {0, 2, 0x2020, 32100, 50256, 65535};
  static const size_t kept[] = {5, 30, 100};
  struct random random = test_random();
  struct error error;
  for (size_t range = 0; range < COUNT_OF(ranges); range++) {
    for (size_t i = 0; i < COUNT_OF(pads) * COUNT_OF(kept); i++) {
      draw_ids(&random, ranges[range][0], ranges[range][1]);
      pad_ids(kept[i % COUNT_OF(kept)], pads[i / COUNT_OF(kept)]);
      write_raw_ids("ids", 2, ids, COUNT);
      assert_ok(reads_back("ids", TOKEN_DTYPE_UNSET, &error));
    }
  }
}

static void uint16_that_looks_wide_is_read_when_the_user_says_so(void **state) {
  struct error error;
  for (uint32_t i = 0; i < COUNT; i++)
    ids[i] = i % 2 ? 0 : i;
  write_raw_ids("ids", 2, ids, COUNT);
  assert_refused(reads_back("ids", TOKEN_DTYPE_UNSET, &error), "data.dtype=uint16");
  assert_ok(reads_back("ids", TOKEN_UINT16, &error));
}

static void a_wide_id_is_not_cut_to_32_bits(void **state) {
  struct error error;
  write_bytes("ids", (int64_t[]){5, (INT64_C(1) << 32) + 7}, 16);
  assert_refused(reads_back("ids", TOKEN_INT64, &error), "token 4294967303 at position 1");
  write_bytes("ids", (int32_t[]){5, 6, -100}, 12);
  assert_refused(reads_back("ids", TOKEN_INT32, &error), "token -100 at position 2");
  assert_refused(reads_back("ids", TOKEN_INT64, &error), "cannot fill 12 bytes");
}

static void reads_npy_and_litgpt(void **state) {
  static const struct {
    const char *descr;
    uint32_t limit;
  } types[] = {{"|u1", 256},        {"<i2", 32768},      {"<u2", 65536},      {">u2", 65536},
               {"<u4", VOCABULARY}, {">i4", VOCABULARY}, {"<i8", VOCABULARY}, {"<u8", VOCABULARY}};
  static const char *const shapes[] = {"(6000,)", "(60, 100)", "F(1L, 6000L)"};
  struct random random = test_random();
  struct error error;
  for (size_t type = 0; type < COUNT_OF(types); type++) {
    draw_ids(&random, 0, types[type].limit);
    for (int version = 1; version <= 3; version++) {
      write_npy("ids", version, types[type].descr, shapes[version - 1], ids, COUNT);
      assert_ok(reads_back("ids", TOKEN_DTYPE_UNSET, &error));
    }
  }
  write_litgpt("ids", 4, ids, COUNT);
  assert_ok(reads_back("ids", TOKEN_INT32, &error));
  draw_ids(&random, 0, 65536);
  write_litgpt("ids", 2, ids, COUNT);
  assert_ok(reads_back("ids", TOKEN_DTYPE_UNSET, &error));
  assert_refused(reads_back("ids", TOKEN_INT32, &error), "but data.dtype is int32");
}

static void refuses_an_array_that_it_would_misread(void **state) {
  static const char *const cases[][3] = {{"<f4", "(6000,)", "floats"},
                                         {"|b1", "(6000,)", "another type"},
                                         {"<u2", "F(60, 100)", "Fortran order"},
                                         {"<u2", "(6001,)", "truncated"},
                                         {"<u2", "(9223372036854781808,)", "damaged"},
                                         {"<u4", "(6000,)", "but data.dtype is uint16"}};
  struct error error;
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    write_npy("ids", 1, cases[i][0], cases[i][1], ids, COUNT);
    assert_refused(reads_back("ids", TOKEN_UINT16, &error), cases[i][2]);
  }
}

#define BYTES(text, kind)                                                                          \
  { text, sizeof(text) - 1, kind }

struct sample {
  const char *data;
  size_t bytes;
  const char *kind;
};

static void assert_not_tokens(const void *data, size_t bytes, const char *kind) {
  struct error error;
  write_bytes("train.bin", data, bytes);
  assert_refused(reads_back("train.bin", TOKEN_DTYPE_UNSET, &error), kind);
  assert_refused(reads_back("train.bin", TOKEN_UINT16, &error), kind);
}

static void refuses_text_in_any_script(void **state) {
  static const struct sample lines[] = {
      BYTES("Plain words.\r\n", "is text"),
      BYTES("ACGT", "is text"),
      BYTES("\xe5\x86\x85\xe5\xad\x98\xe6\xb5\x8b\xe8\xaf\x95", "is text"),
      BYTES("\xf0\x9f\x99\x82", "is text"),
      BYTES("d\xe9j\xe0 \xe9t\xe9 lu\n", "is text"),
      BYTES("one document\0", "is text"),
      BYTES("{\"input_ids\": [1, 2]}\n", "JSON Lines"),
      BYTES("\xff\xfeH\0i\0\n\0", "UTF-16"),
      BYTES("\xfe\xff\x51\x85\x5b\x58", "UTF-16")};
  static char text[100000];
  for (size_t i = 0; i < COUNT_OF(lines); i++) {
    for (size_t at = 0; at < sizeof text; at++)
      text[at] = lines[i].data[at % lines[i].bytes];
    assert_not_tokens(text, sizeof text, lines[i].kind);
    assert_not_tokens(text, 40 * lines[i].bytes, lines[i].kind);
  }
}

static void refuses_other_formats_by_name(void **state) {
  static const struct sample starts[] = {
      BYTES("PAR1", "Parquet"),
      BYTES("ARROW1", "Arrow"),
      BYTES("\xff\xff\xff\xff\x78\0\0\0\x10\0\0\0\0\0\x0a\0", "Arrow"),
      BYTES("\x1f\x8b\x08", "gzip"),
      BYTES("\x28\xb5\x2f\xfd", "zstd"),
      BYTES("\xfd\x37zXZ", "xz"),
      BYTES("PK\x03\x04", "zip"),
      BYTES("\x80\x02\x8a\x0a\x6c\xfc", "PyTorch"),
      BYTES("\x80\x04\x95\x10\x20\0\0\0\0\0\0\x8c", "pickle"),
      BYTES("\x40\0\0\0\0\0\0\0{\"ids\":", "safetensors"),
      BYTES("\x89HDF\r\n", "HDF5"),
      BYTES("\x18\0\0\0\0\0\0\0\xa3\x7f\x4b\x22", "TFRecord"),
      BYTES("\x01\0\0\0\x0c\0\0\0\xc0\x5d\0\0", "LitData"),
      BYTES("version https://git-lfs.github.com/spec/v1\n", "Git LFS")};
  struct random random = test_random();
  for (size_t i = 0; i < COUNT_OF(starts); i++) {
    draw_ids(&random, 0, UINT32_MAX);
    memcpy(ids, starts[i].data, starts[i].bytes);
    assert_not_tokens(ids, sizeof ids, starts[i].kind);
  }
  float singles[100];
  double doubles[100];
  for (size_t i = 0; i < COUNT_OF(singles); i++) {
    singles[i] = (float)random_below(&random, 50000);
    doubles[i] = singles[i];
  }
  assert_not_tokens(singles, sizeof singles, "floats");
  assert_not_tokens(doubles, sizeof doubles, "floats");
}

static void joins_more_shards_than_it_may_open_in_natural_order(void **state) {
  struct random random = test_random();
  struct error error;
  draw_ids(&random, 0, VOCABULARY);
  for (size_t shard = 0; shard < COUNT / 40; shard++) {
    char name[32];
    text_format(name, sizeof name, "part_%zu.npy", shard);
    write_npy(name, 1, shard % 2 ? "<i8" : "<u4", "(40,)", ids + 40 * shard, 40);
  }
  write_npy("part_7_empty.npy", 1, "<u4", "(0,)", ids, 0);
  struct rlimit usual;
  assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
  assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, usual.rlim_max}), 0);
  bool ok = reads_back(".", TOKEN_DTYPE_UNSET, &error);
  assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);
  assert_ok(ok);
}

static void takes_only_the_training_shards_of_a_folder(void **state) {
  struct random random = test_random();
  struct error error;
  draw_ids(&random, 0, 50000);
  write_text("README.md", "These are tokens.");
  write_text("meta.pkl", "\x80\x04");
  write_text("._web_val_0.bin", "resource fork");
  assert_refused(reads_back(".", TOKEN_DTYPE_UNSET, &error), "holds no token files");
  write_raw_ids("web_val_0.bin", 2, ids, COUNT);
  assert_ok(reads_back(".", TOKEN_DTYPE_UNSET, &error));

  draw_ids(&random, 0, 50000);
  write_raw_ids("latest_0.bin", 2, ids, 1000);
  write_raw_ids("web_train_1.bin", 2, ids + 1000, COUNT - 1000);
  write_raw_ids("web_train_2.bin.part", 2, ids, 1000);
  write_raw_ids("web_train_lengths.bin", 2, ids, 10);
  assert_ok(reads_back(".", TOKEN_DTYPE_UNSET, &error));
  struct token_file file;
  assert_ok(token_file_open(&file, ".", TOKEN_DTYPE_UNSET, VOCABULARY, &error));
  assert_int_equal(file.left_out.held_out.count, 1);
  assert_int_equal(file.left_out.other.count, 2);
  assert_string_equal(file.left_out.other.example, "web_train_2.bin.part");
  token_file_close(&file);

  write_raw_ids("x.bin", 4, ids, COUNT);
  assert_refused(reads_back(".", TOKEN_DTYPE_UNSET, &error), "x.bin has no header");
  write_npy("x.bin", 1, "<u2", "(6000,)", ids, COUNT);
  assert_refused(reads_back(".", TOKEN_DTYPE_UNSET, &error), "must have one format");
}

RUN_TESTS(TEST(a_wide_raw_file_needs_its_dtype),
          TEST(true_uint16_is_kept_whatever_its_ids_and_padding),
          TEST(uint16_that_looks_wide_is_read_when_the_user_says_so),
          TEST(a_wide_id_is_not_cut_to_32_bits), TEST(reads_npy_and_litgpt),
          TEST(refuses_an_array_that_it_would_misread), TEST(refuses_text_in_any_script),
          TEST(refuses_other_formats_by_name),
          TEST(joins_more_shards_than_it_may_open_in_natural_order),
          TEST(takes_only_the_training_shards_of_a_folder))
