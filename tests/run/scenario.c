#include "run/scenario/scenario.h"

#include "base/builtin_files.h"
#include "tests/support/support.h"

static json_t *load(const char *file, char *const *overrides, size_t count, struct error *error) {
  struct scenario scenario;
  json_t *echo = scenario_load(&scenario, file, overrides, count, error)
                     ? keep(scenario_echo(&scenario))
                     : NULL;
  scenario_free(&scenario);
  return echo;
}

static json_t *load_text(const char *text, struct error *error) {
  write_text("s.yaml", text);
  return load("s.yaml", NULL, 0, error);
}

static bool accepts(char *override, struct error *error) {
  return load(NULL, &override, 1, error) != NULL;
}

static void defaults_are_those_of_the_interface(void **state) {
  struct error error;
  json_t *stated = load_text(
      "model: tiny\ncompute: auto\nlayout: global\nprecision: fp32\ndevice: cpu\nisa: "
      "auto\nseed: 1\nsteps: 20\n"
      "batch: {seq_len: 64, micro_size: 1, microbatches: 4}\ndata: {order: random}\n"
      "optimizer: {lr: 1e-3, beta1: 0.9, beta2: 0.999, eps: 1e-8, weight_decay: 0.01}\n"
      "pipeline: {stages: 1, schedule: 1f1b, chunks: 1}\nsharding: {placement: "
      "colocated, servers: 0}\n"
      "sync: {mode: bsp, staleness: 0}\nlink: native\n"
      "cache: {size: all, eviction: schedule, lease: 1, block_size: 256KiB, protocol: push, "
      "consistency: release}\n"
      "memory: {ecc: secded, scrub: off, retire: 50}\nrecovery: {redundancy: none, spares: 0, "
      "timeout: 60s, on_loss: stop}\n"
      "digest: {every: off}\ntrace: off\n",
      &error);
  assert_ok(stated);
  assert_true(json_equal(stated, load(NULL, NULL, 0, &error)));
}

static void untidy_files_read_like_clean_ones(void **state) {
  static const char *const untidy[] = {
      "\xef\xbb\xbfsteps: 1e3\r\nfit: 4 GiB\r\nmemory:\r\n  ecc: CRC\r\nfaults:\r\n  - kind: "
      "Bit\r\n    rate: 2 / step\r\n",
      "---\nsteps: '1000'  # quoted\nfit: 4096MiB\nmemory.ecc: crc\ntrace: false\nbatch:\nfaults: "
      "[{kind: bit, rate: 2.0/step}]\n...\n",
      "{\n\t\"steps\":1000.0,\"fit\":\"4GiB\",\"weights\":null,\"memory\":{\"ecc\":\"crc\"},"
      "\"faults\":[{\"kind\":\"bit\",\"rate\":\"2/step\"}]}"};
  struct error error;
  json_t *clean = load_text(
      "steps: 1000\nfit: 4GiB\nmemory: {ecc: crc}\nfaults: [{kind: bit, rate: 2/step}]\n", &error);
  assert_ok(clean);
  assert_int_equal(json_count_at(clean, "steps"), 1000);
  for (size_t i = 0; i < COUNT_OF(untidy); i++) {
    json_t *echo = load_text(untidy[i], &error);
    assert_ok(echo);
    assert_true(json_equal(echo, clean));
  }
}

static void overrides_reach_into_lists_and_paths_follow_their_source(void **state) {
  char *overrides[] = {"faults.0.rate=5/m",  "faults.1={kind: double, step: 2}",
                       "batch={seq_len: 8}", "weights=w.safetensors",
                       "steps=null",         "optimizer.lr=0.5",
                       "optimizer=null",     "memory={scrub: 2.5 Steps, retire: off}",
                       "link=rdma",          "link.bandwidth=1.5 GB/s"};
  struct error error;
  write_text("sub/s.yaml", "steps: 7\ndata: {path: t.bin}\nbatch: {micro_size: 3}\nfaults: [{kind: "
                           "bit, rate: 1/step}]\n");
  json_t *echo = load("sub/s.yaml", overrides, COUNT_OF(overrides), &error);
  assert_ok(echo);
  assert_string_equal(json_text_at(echo, "data.path"), path_absolute("sub/t.bin").text);
  assert_string_equal(json_text_at(echo, "weights"), path_absolute("w.safetensors").text);
  assert_string_equal(json_text_at(json_array_get(json_at(echo, "faults"), 0), "rate"), "5/m");
  assert_string_equal(json_text_at(json_array_get(json_at(echo, "faults"), 1), "kind"), "double");
  assert_int_equal(json_count_at(echo, "batch.seq_len"), 8);
  assert_int_equal(json_count_at(echo, "batch.micro_size"), 3);
  assert_int_equal(json_count_at(echo, "steps"), 20);
  assert_near(json_figure_at(echo, "optimizer.lr"), 1e-3, 0);
  assert_string_equal(json_text_at(echo, "memory.scrub"), "2.5 steps");
  assert_string_equal(json_text_at(echo, "memory.retire"), "off");
  assert_string_equal(json_text_at(echo, "link.latency"), "4500ns");
  assert_string_equal(json_text_at(echo, "link.bandwidth"), "1500MB/s");

  assert_ok(json_publish("echo.json", echo, true, &error));
  assert_true(json_equal(load("echo.json", NULL, 0, &error), echo));
}

static void errors_name_the_file_line_key_and_remedy(void **state) {
  struct error error;
  assert_refused(load_text("steps: 5\npipeline:\n  stagse: 2\n", &error),
                 "s.yaml:3: pipeline.stagse: unknown key; did you mean pipeline.stages?");
  assert_refused(load_text("memroy: {ecc: crc}\n", &error), "did you mean memory?");
  assert_refused(load_text("ecc: crc\n", &error), "did you mean memory.ecc?");
  assert_refused(load_text("\nrecovery: {timeout: 4GiB}\n", &error),
                 "s.yaml:2: recovery.timeout: '4GiB' is not a time; use ns");
  assert_refused(load_text("faults:\n- kind: bit\n  regoin: master\n", &error),
                 "s.yaml:3: faults.0.regoin: unknown key; did you mean region?");
  assert_refused(load_text("memory: {ecc: crc}\nmemory.ecc: none\n", &error), "given twice");
  assert_refused(load_text("- steps\n", &error), "a scenario is a map");
  assert_refused(load_text("{\"model_type\": \"llama\"}", &error), "write model=s.yaml");
  assert_refused(load("nowhere.yaml", NULL, 0, &error), "the shipped ones are");
  assert_refused(accepts("steps=0", &error), "steps: 0 is out of range");
  assert_refused(accepts("memory.scrub=10", &error), "is not a period");
  assert_refused(accepts("memory.scrub=on", &error), "is not a period");
  assert_refused(accepts("memory.retire=0", &error), "is not off, or a count");
  assert_refused(accepts("steps=", &error), "no value follows");
  assert_refused(accepts("steps=[1, 2]", &error), "takes one value");
  assert_refused(accepts("memory=crc", &error),
                 "is a section; set one of memory.capacity, memory.ecc");
  assert_refused(accepts("faults={kind: bit}", &error), "must be a list");
  assert_refused(accepts("faults.1.kind=bit", &error), "the list has 0 entries");
  assert_refused(accepts("faults=[{kind: bit, bit: 32}]", &error), "use 0 to 31");
}

static void what_is_not_built_is_refused_not_ignored(void **state) {
  static char *const overrides[] = {"device=rocm", "isa=sve"};
  struct error error;
  for (size_t i = 0; i < COUNT_OF(overrides); i++)
    assert_refused(accepts(overrides[i], &error), "not available");
}

static void builtin_scenarios_load(void **state) {
  struct error error;
  assert_non_null(builtin_find(builtin_scenarios, "demo"));
  for (const struct builtin_file *shipped = builtin_scenarios; shipped->name; shipped++)
    assert_ok(load(shipped->name, NULL, 0, &error));
}

static void an_empty_file_is_refused(void **state) {
  static const char *const empty[] = {"", "\n\n", "# steps: 5\n", "---\n", "{}", "\xef\xbb\xbf"};
  struct error error;
  for (size_t i = 0; i < COUNT_OF(empty); i++)
    assert_refused(load_text(empty[i], &error), "is empty");
}

/* A path is any bytes, and a saved scenario must give each of them back. */
static void any_path_survives_saving(void **state) {
  static const char *const pieces[] = {"caf\xe9",
                                       "caf\xc3\xa9",
                                       "%41",
                                       " ",
                                       "\n",
                                       "\x7f",
                                       "\xc2\x85",
                                       "\xc2\xa0",
                                       "\xe2\x80\xa8 ",
                                       "\xe2\x80\x9c",
                                       "\xef\xbf\xbf",
                                       "\xf0\x9f\x99\x82",
                                       "\"",
                                       "\\",
                                       "#",
                                       "\x1a",
                                       "\t",
                                       "x/"};
  struct random random = test_random();
  struct error error;
  for (int round = test_rounds(300); round > 0; round--) {
    struct scenario saved;
    struct scenario read;
    assert_ok(scenario_load(&saved, NULL, (char *[]){"memory.place.master=file:/x"}, 1, &error));
    text_format(saved.data_path.text, PATH_MAX, "/");
    for (int i = 0; i < 3; i++)
      text_append(saved.data_path.text, PATH_MAX, "%s",
                  pieces[random_below(&random, COUNT_OF(pieces))]);
    saved.model = saved.tiers[REGION_MASTER].file = saved.data_path;
    assert_ok(json_publish("saved.json", keep(scenario_echo(&saved)), true, &error));
    assert_ok(scenario_load(&read, "saved.json", NULL, 0, &error));
    assert_string_equal(read.data_path.text, saved.data_path.text);
    assert_string_equal(read.model.text, saved.data_path.text);
    assert_string_equal(read.tiers[REGION_MASTER].file.text, saved.data_path.text);
  }
  assert_refused(accepts("data.path=file:///a%2", &error), "two hex digits");
  assert_refused(accepts("data.path=file:///a%00b", &error), "two hex digits");
}

RUN_TESTS(TEST(an_empty_file_is_refused), TEST(any_path_survives_saving),
          TEST(defaults_are_those_of_the_interface), TEST(untidy_files_read_like_clean_ones),
          TEST(overrides_reach_into_lists_and_paths_follow_their_source),
          TEST(errors_name_the_file_line_key_and_remedy),
          TEST(what_is_not_built_is_refused_not_ignored), TEST(builtin_scenarios_load))
