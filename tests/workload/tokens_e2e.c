/* Tests that a run trains alike on the same ids, however they are stored. */
#include "base/files.h"
#include "tests/support/launch.h"
#include "tests/support/token_samples.h"

static void a_folder_of_wide_shards_trains_as_one_file_does(void **state) {
  uint32_t ids[1000];
  struct random random = test_random();
  struct error error;
  for (size_t i = 0; i < COUNT_OF(ids); i++)
    ids[i] = (uint32_t)random_below(&random, 256);
  write_raw_ids("whole.bin", 2, ids, COUNT_OF(ids));
  assert_ok(folder_make("shards", &error));
  for (size_t shard = 0; shard < 20; shard++) { /* Each is shorter than a sample. */
    char name[32];
    text_format(name, sizeof name, "shards/train_%zu.bin", shard);
    write_raw_ids(name, 8, ids + 50 * shard, 50);
  }
  write_raw_ids("shards/val_0.bin", 8, ids, 50);

  const char *job = "compute=stream steps=3 batch.seq_len=64";
  struct run whole = run_job(1, "%s data.path=whole.bin", job);
  struct run shards = run_job(1, "%s data.path=shards data.dtype=int64", job);
  assert_exit(shards.exit, 0);
  assert_string_equal(digest_of(&shards), digest_of(&whole));
  const char *warning = json_string_value(json_array_get(json_at(shards.result, "warnings"), 0));
  assert_contains(warning, "val_0.bin");
}

RUN_TESTS(TEST(a_folder_of_wide_shards_trains_as_one_file_does))
