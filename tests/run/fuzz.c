/* Seeded mutations of valid files, through every parser that we wrote. Each must be accepted, or
 * refused as bad input with a message. Under the sanitizers this also finds memory errors. */
#include "base/builtin_files.h"
#include "report/export/result.h"
#include "report/folder/run_folder.h"
#include "run/job/engine.h"
#include "run/job/job.h"
#include "run/job/memory_check.h"
#include "run/launch/hostlist.h"
#include "tests/support/samples.h"
#include "tests/support/support.h"
#include "tests/support/token_samples.h"
#include "tools/forecast/forecast.h"

enum { ROOM = 64 };

static size_t mutate(char *data, size_t bytes, size_t reach, struct random *random) {
  static const char *const words[] = {"0",        "1",
                                      "3",        "-1",
                                      "1e9",      "65536",
                                      "4194304",  "99999999999999999999",
                                      "null",     "[",
                                      "{",        "}",
                                      ",",        "\n",
                                      ": ",       "&a ",
                                      "*a",       "<<: ",
                                      "\"",       "\\ud83d",
                                      " // ",     " #\xe9",
                                      "\xc2\xa0", "%",
                                      ".",        "\xff\xff\xff\x7f"};
  for (uint64_t edits = 1 + random_below(random, 3); edits > 0 && bytes > 0; edits--) {
    size_t at = random_below(random, min_u64(reach, bytes));
    const char *word = words[random_below(random, COUNT_OF(words))];
    uint64_t kind = random_below(random, 12);
    if (kind < 2) {
      data[at] = (char)(data[at] ^ 1 << random_below(random, 8));
    } else if (kind == 2) {
      bytes = at;
    } else { /* mostly in place of a number, which keeps the rest of the file valid */
      while (kind > 5 && at + 1 < bytes && !strchr("123456789", data[at]))
        at++;
      size_t cut = kind > 5 ? strspn(data + at, "0123456789") : kind - 3;
      size_t length = strlen(word);
      cut = min_u64(cut, bytes - at);
      memmove(data + at + length, data + at + cut, bytes - at - cut);
      memcpy(data + at, word, length * sizeof *word);
      bytes += length - cut;
    }
    data[bytes] = '\0';
  }
  return bytes;
}

static bool prepare(const char *file, char **overrides, size_t count, struct error *error) {
  static struct cluster cluster;
  struct scenario scenario;
  struct job job = {0};
  if (!cluster.ranks)
    cluster_assume_local(&cluster, 4);
  bool ok = scenario_load(&scenario, file, overrides, count, error) &&
            job_prepare(&job, &scenario, &cluster, error) && job_check_tokens(&job, error);
  if (ok)
    assert_true(engine_budget(&job, 3).total_bytes < UINT64_C(1) << 62);
  for (uint64_t i = 0; ok && job.weights.model && i < job.model.tensor_count - 1; i++) {
    const struct tensor *tensor = &job.model.tensors[i];
    ok = safetensors_read(&job.weights, tensor, tensor_elements(tensor) - 1, 1, &(float){0}, error);
  }
  job_free(&job);
  scenario_free(&scenario);
  return ok;
}

typedef bool reader(void *context, struct error *error);

/* Mutates the first `reach` bytes of `target`. A refusal must have the given code, unless that is
 * CODE_OK. */
static void fuzz_with(const char *target, size_t reach, reader *read, void *context,
                      enum exit_code code) {
  struct random random = test_random();
  struct error error;
  size_t bytes = 0;
  const char *original = read_text(target, &bytes);
  char *data = malloc(bytes + ROOM + 1);
  int refused = 0;
  check(data, "out of memory");
  assert_ok(read(context, &error));
  /* A few rounds may all leave the file valid, so a short run goes on until one is refused. */
  for (int round = 0; round < (refused > 0 || code == CODE_OK ? test_rounds(600) : 600); round++) {
    memcpy(data, original, bytes + 1);
    write_bytes(target, data, mutate(data, bytes, reach, &random));
    error = (struct error){0};
    if (read(context, &error))
      continue;
    check((code == CODE_OK || error.code == code) && error.message[0], "round %d: %s", round,
          error.message);
    refused++;
  }
  assert_true(refused > 0 || code == CODE_OK);
  write_bytes(target, original, bytes);
  free(data);
}

struct request_for_job {
  const char *file;
  char **overrides;
  size_t count;
};

static bool read_job(void *context, struct error *error) {
  const struct request_for_job *job = context;
  return prepare(job->file, job->overrides, job->count, error);
}

/* `target` is a file that the scenario or the overrides lead to. */
static void fuzz(const char *target, size_t reach, const char *file, char **overrides,
                 size_t count) {
  fuzz_with(target, reach, read_job, &(struct request_for_job){file, overrides, count},
            CODE_BAD_INPUT);
}

static void scenarios(void **state) {
  write_text("s.yaml", builtin_find(builtin_scenarios, "demo")->text);
  fuzz("s.yaml", SIZE_MAX, "s.yaml", NULL, 0);
  write_text(
      "s.yaml",
      "fit: 40MB\nbatch: &b {seq_len: 8, micro_size: 2, microbatches: 3}\ncache.block_size: 1KiB\n"
      "faults: [&f {kind: bit, step: 2, rank: 1}, {<<: *f, tensor: lm_head.weight, index: 5, "
      "count: 2}]\n");
  fuzz("s.yaml", SIZE_MAX, "s.yaml", NULL, 0);
  write_text("s.yaml",
             "link: {latency: 1us}\nmemory:\n  share_weights: on\n  place:\n    master: "
             "numa:0*3+2\n    weights: file:w.bin\n"
             "    moment1: {preset: cxl-pool, bandwidth: 2GB/s, capacity: 1GiB, coherent: off}\n");
  fuzz("s.yaml", SIZE_MAX, "s.yaml", NULL, 0);
}

static void model_configs(void **state) {
  json_t *cases = read_json(FIXTURES "/counts.json");
  struct error error;
  for (size_t i = 0; i < json_array_size(cases); i++) {
    const json_t *config = json_at(json_array_get(cases, i), "config");
    assert_ok(json_publish("config.json", config, true, &error));
    if (json_object_size(config) > 8)
      fuzz("config.json", SIZE_MAX, NULL, (char *[]){"model=config.json", "batch.seq_len=4"}, 2);
  }
}

static void token_files(void **state) {
  write_llmc_sample("llmc.bin", 4);
  fuzz("llmc.bin", 16, NULL, (char *[]){"data.path=llmc.bin"}, 1);
  write_megatron_sample("text.bin", "text.idx", 2);
  fuzz("text.idx", SIZE_MAX, NULL, (char *[]){"data.path=text.bin"}, 1);
  uint32_t ids[SAMPLE_TOKENS];
  for (size_t i = 0; i < SAMPLE_TOKENS; i++)
    ids[i] = sample_token(i);
  write_npy("ids.npy", 2, "<i4", "(3, 100)", ids, SAMPLE_TOKENS);
  fuzz("ids.npy", 80, NULL, (char *[]){"data.path=ids.npy"}, 1);
  write_litgpt("packed.bin", 4, ids, SAMPLE_TOKENS);
  fuzz("packed.bin", 24, NULL, (char *[]){"data.path=packed.bin"}, 1);
  write_raw_sample("raw.bin");
  fuzz("raw.bin", SIZE_MAX, NULL, (char *[]){"data.path=raw.bin"}, 1);
}

static void fault_files(void **state) {
  write_text("table.yaml", builtin_find(builtin_tables, "jaguar")->text);
  fuzz("table.yaml", SIZE_MAX, NULL, (char *[]){"faults=[{table: table.yaml}]"}, 1);
  write_text("kern.log", SAMPLE_LOG);
  fuzz("kern.log", SIZE_MAX, NULL, (char *[]){"faults=[{log: kern.log}]"}, 1);
  write_text("faults.jsonl", SAMPLE_FAULT "\n" SAMPLE_FAULT "\n");
  fuzz("faults.jsonl", SIZE_MAX, NULL, (char *[]){"faults=[{replay: faults.jsonl}]"}, 1);
}

static void weight_files(void **state) {
  static const char *const names[] = {"model.safetensors.index.json",
                                      "model-00001-of-00002.safetensors",
                                      "model-00002-of-00002.safetensors"};
  char *overrides[] = {"model=" FIXTURES "/qwen2", "weights=."};
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    size_t bytes = 0;
    const char *data = read_text(path_join(FIXTURES "/qwen2", names[i]).text, &bytes);
    write_bytes(names[i], data, bytes);
  }
  fuzz(names[0], SIZE_MAX, NULL, overrides, 2);
  fuzz(names[1], 2000, NULL, overrides, 2);
}

static bool read_hosts(void *context, struct error *error) {
  struct hostlist hostlist = {0};
  struct argv rewritten = {0};
  bool ok = hostlist_read(&hostlist, context, error);
  if (ok && hostlist.count > 1) {
    hostlist.hosts[0].dead = true;
    ok = hostlist_rewrite(&hostlist, &(struct rank_layout){.ranks = 6}, "", &rewritten, error);
  }
  argv_free(&rewritten);
  hostlist_free(&hostlist);
  return ok;
}

static void hostfiles(void **state) {
  write_text("hosts", "a slots=2 max_slots=3\n# rack 2\nb slots=2\nc\nc\n");
  fuzz_with("hosts", SIZE_MAX, read_hosts,
            &(struct argv){(char *[]){"--hostfile", "hosts", NULL}, 2}, CODE_BAD_INPUT);
}

static void check_permanent(void *context, const struct fault_record *record) {
  assert_true(record->fault.kind < FAULT_KINDS && record->fault.region < REGION_COUNT);
}

static bool read_run(void *context, struct error *error) {
  static struct run_history history;
  json_t *result = json_object();
  json_t *recalled = NULL;
  run_history_init(&history);
  bool ok = run_folder_read_history(".", &history, error) &&
            journal_each_permanent(JOURNAL_FOLDER, 0, check_permanent, NULL, error) &&
            journal_each_permanent(JOURNAL_FOLDER, 1, check_permanent, NULL, error) &&
            journal_read_injected(JOURNAL_FOLDER, 0, NULL, 0, &recalled, error) &&
            run_folder_merge_faults(".", &(struct fault_counts){0}, error);
  result_set_history(result, &history);
  json_decref(result);
  json_decref(recalled);
  run_history_free(&history);
  return ok;
}

/* A checksum guards the history and checkpoints, but logs have none. */
static void logs_of_a_run(void **state) {
  static const char *const names[] = {STEPS_FILE, JOURNAL_FOLDER "/faults.1.0.jsonl",
                                      JOURNAL_FOLDER "/faults.lasting.1.jsonl"};
  static struct run_history history;
  struct error error;
  for (size_t i = 0; i < COUNT_OF(names); i++)
    write_text(names[i], read_text(path_join(FIXTURES "/format-1/run", names[i]).text, NULL));
  run_history_init(&history);
  assert_ok(run_folder_save_history(".", &history, true, &error) &&
            journal_add_restore(JOURNAL_FOLDER, (struct restore){1, 2, false, 0.5}, &error));
  run_history_free(&history);
  for (size_t i = 0; i < COUNT_OF(names); i++)
    fuzz_with(names[i], SIZE_MAX, read_run, NULL, CODE_OK);
  fuzz_with(JOURNAL_FOLDER "/restores.jsonl", SIZE_MAX, read_run, NULL, CODE_OK);
}

/* Simulating takes far longer than reading, so only some of what is accepted is simulated. */
static bool read_forecast(void *context, struct error *error) {
  static struct forecast_settings settings;
  static struct forecast forecast;
  int *accepted = context;
  if (!forecast_settings_load(&settings, &(struct arguments){.subject = "job.yaml"}, error))
    return false;
  if (++*accepted % 8 > 0)
    return true;
  settings.samples = SIMULATION_MIN_FAILURES;
  forecast_make(&forecast, &settings);
  for (int i = 0; i < POLICY_COUNT; i++)
    assert_near(forecast.policies[i].best.result.goodput, 0.5, 0.5);
  return true;
}

static void forecast_files(void **state) {
  write_text("mix.yaml", builtin_find(builtin_mixes, "llama-3")->text);
  write_text("job.yaml", "mix: mix.yaml\ngpus: 4096\nspares: 8\ninterval: 20m\n"
                         "cost: {step: 4s, checkpoint: 9s, write: 2m, rollback: 1m, replace: 30s}\n"
                         "redundancy:\n  stripe: 8\n  shares: 2\n");
  fuzz_with("mix.yaml", SIZE_MAX, read_forecast, &(int){0}, CODE_BAD_INPUT);
  fuzz_with("job.yaml", SIZE_MAX, read_forecast, &(int){0}, CODE_BAD_INPUT);
}

RUN_TESTS(TEST(forecast_files), TEST(hostfiles), TEST(logs_of_a_run), TEST(scenarios),
          TEST(model_configs), TEST(token_files), TEST(fault_files), TEST(weight_files))
