/* `trainmem export`: the folder that it writes is read back through `model` and `weights`. */
#include "fault/checkpoint/checkpoint_store.h"
#include "tests/support/launch.h"
#include "workload/model/safetensors.h"

#define SAVING "compute=real checkpoint.every=auto "
#define LLAMA "'" FIXTURES "/llama/scenario.json' "
#define LAST_OF_ONE "checkpoints/step-000000001"

static json_t *export_to(const char *folder, const char *out) {
  struct exit exit = shell(TRAINMEM " export '%s' --out '%s' --json", folder, out);
  assert_exit(exit, 0);
  return keep(json_loads(exit.out, 0, NULL));
}

static void assert_export_fails(const char *folder, int code, const char *words) {
  struct exit exit = shell(TRAINMEM " export '%s' --out refused", folder);
  assert_exit(exit, code);
  assert_contains(exit.err, words);
  assert_null(strstr(shell("ls").out, "refused"));
}

static void remove_tree(const char *name) {
  struct error error;
  assert_ok(folder_remove_tree(name, &error));
}

static double loss_of(const struct run *run, size_t step) {
  assert_exit(run->exit, 0);
  return json_figure_at(json_array_get(run_lines(run, "steps.jsonl"), step - 1), "loss");
}

/* Writes the tokens of one step of a fixture's scenario. Every step then has the same batch, so the
 * loss of step N + 1 is the loss of step 1 from the weights of step N. */
static void write_one_batch(void) {
  enum { TOKENS = 8 * 12 + 1 };
  write_bytes("batch.bin", read_text(FIXTURES "/tokens.bin", NULL), TOKENS * sizeof(uint16_t));
}

static void check_round_trip(const char *fixture, int ranks, const char *layout) {
  char job[PATH_MAX];
  text_format(job, sizeof job, "'" FIXTURES "/%s/scenario.json' data.path=batch.bin", fixture);
  struct run run =
      run_job(ranks, "%s %s steps=3 'checkpoint.every=2 steps' checkpoint.keep=2", job, layout);
  json_t *result = export_to(path_join(run.folder.text, "checkpoints/step-000000002").text, "hf");
  assert_int_equal(json_count_at(result, "parameters"), count_of(&run, "model.parameters"));
  assert_true(json_is_null(json_at(result, "wrong_data_step")));
  assert_int_equal(json_array_size(json_at(result, "warnings")), 0);
  assert_string_equal(json_text_at(read_json("hf/config.json"), "dtype"), "float32");

  struct run again = run_job(1, "%s model=hf weights=hf steps=1", job);
  assert_null(strstr(again.exit.err, "`weights`"));
  assert_near(loss_of(&again, 1), loss_of(&run, 3), 1e-5);
  assert_true(fabs(loss_of(&run, 3) - loss_of(&run, 2)) > 1e-3);
  remove_tree("hf");
}

static void every_family_gives_its_loss_again_from_any_layout(void **state) {
  write_one_batch();
  check_round_trip("gpt2", 3, "parallel.tensor=3");
  check_round_trip("llama-tied", 4, "parallel.tensor=2 pipeline.stages=2");
  check_round_trip("qwen2", 2, "sharding.zero=3 batch.microbatches=2 cache.block_size=512B");
  check_round_trip("mistral", 3, "sharding.placement=dedicated sharding.servers=2");
  check_round_trip("gpt2-untied", 1, "layout=per-host");
}

static float *read_tensor(const struct safetensors *file, const struct tensor *tensor) {
  struct error error;
  float *values = test_malloc(tensor_elements(tensor) * sizeof *values);
  assert_ok(safetensors_read(file, tensor, 0, tensor_elements(tensor), values, &error));
  return values;
}

/* `expected` may hold more than the model's tensors, as a shard does. */
static void assert_same_weights(const char *exported, const char *expected) {
  struct error error;
  struct shape shape;
  struct model model;
  struct safetensors ours;
  struct safetensors theirs;
  assert_ok(shape_load(&shape, exported, &error) && model_build(&model, &shape, &error));
  assert_ok(safetensors_open(&ours, exported, &model, &error));
  assert_ok(safetensors_open(&theirs, expected, &model, &error));
  assert_int_equal(ours.unused, 0);
  for (const struct tensor *tensor = model.tensors; tensor < model.tensors + model.tensor_count;
       tensor++) {
    if (tensor->alias)
      continue;
    float *one = read_tensor(&ours, tensor);
    float *other = read_tensor(&theirs, tensor);
    assert_memory_equal(one, other, tensor_elements(tensor) * sizeof *one);
    test_free(one);
    test_free(other);
  }
  safetensors_close(&ours);
  safetensors_close(&theirs);
  model_free(&model);
}

static void a_fitted_model_is_described_as_it_was_trained(void **state) {
  struct run run = run_job(1, "'model=" FIXTURES "/qwen2' fit=100MiB steps=1 batch.seq_len=4 "
                              "batch.microbatches=1 dram.row_model=off " SAVING);
  assert_exit(run.exit, 0);
  export_to(run.folder.text, "hf");
  json_t *config = read_json("hf/config.json");
  assert_true(count_of(&run, "model.hidden") > 24);
  assert_int_equal(json_count_at(config, "hidden_size"), count_of(&run, "model.hidden"));
  assert_int_equal(json_array_size(json_at(config, "layer_types")), count_of(&run, "model.layers"));
  assert_true(json_equal(json_at(config, "rope_parameters"),
                         json_at(read_json(FIXTURES "/qwen2/config.json"), "rope_parameters")));
  assert_same_weights("hf",
                      path_join(run.folder.text, LAST_OF_ONE "/shard-00000.safetensors").text);
}

static void the_source_folder_gives_its_settings_and_its_tokenizer(void **state) {
  assert_exit(shell("cp -r '" FIXTURES "/llama' source"), 0);
  assert_exit(shell("ln -s ../blob source/tokenizer.json"), 0);
  write_text("blob", "a vocabulary");
  write_text("source/notes.txt", "not a tokenizer's");
  /* A wrapper, in JSON with a trailing comma, that calls the head tied although it is not. */
  json_t *text_config = read_json("source/config.json");
  json_put(text_config, "kept", json_real(0.1 + 0.2));
  char *text = json_dumps(text_config, 0);
  char config[2048];
  text_format(config, sizeof config, "{\"tie_word_embeddings\": true, \"text_config\": %s,}", text);
  free(text);
  write_text("source/config.json", config);

  struct run run = run_job(1, "model=source weights=source steps=1 checkpoint.keep=2 " SAVING);
  json_t *result = export_to(path_join(run.folder.text, "checkpoints/step-000000000").text, "a/b/");
  assert_int_equal(json_array_size(json_at(result, "tokenizer_files")), 1);
  assert_string_equal(shell("ls -F a a/b").out,
                      "a:\nb/\n\na/b:\nconfig.json\nmodel.safetensors\ntokenizer.json\n");
  assert_string_equal(read_text("a/b/tokenizer.json", NULL), "a vocabulary");
  json_t *written = read_json("a/b/config.json");
  assert_true(json_is_false(json_at(written, "tie_word_embeddings")));
  assert_true(json_equal(json_at(written, "kept"), json_at(text_config, "kept")));
  assert_same_weights("a/b", "source");

  json_put(text_config, "rms_norm_eps", json_real(0.5));
  struct error error;
  assert_ok(json_publish("source/config.json", text_config, true, &error));
  assert_export_fails(run.folder.text, 2, "does not describe the model that was trained");
  remove_tree("source");
  assert_export_fails(run.folder.text, 2, "is gone; set `model` in");
}

/* Bit 30 turns a norm's gain of 1 into an infinity. */
static void a_model_that_a_silent_fault_damaged_is_exported_as_it_is(void **state) {
  struct run run = run_job(1, "model=tiny steps=1 memory.ecc=none " SAVING
                              "'faults=[{kind: bit, step: 1, region: master, bit: 30, index: 3, "
                              "tensor: model.norm.weight}]'");
  assert_exit(run.exit, 4);
  json_t *result = export_to(run.folder.text, "hf");
  assert_int_equal(json_count_at(result, "wrong_data_step"), 1);
  assert_true(json_count_at(result, "nonfinite_values") > 0);
  assert_contains(json_string_value(json_array_get(json_at(result, "warnings"), 0)), "NaN");

  /* One rank's shard begins with the master weights, in the same order. */
  size_t bytes = 4 * json_count_at(result, "parameters");
  char *shard =
      read_text(path_join(run.folder.text, LAST_OF_ONE "/shard-00000.safetensors").text, NULL);
  json_t *manifest = read_json(path_join(run.folder.text, LAST_OF_ONE "/" MANIFEST_FILE).text);
  assert_memory_equal(read_text("hf/model.safetensors", NULL) + json_count_at(result, "bytes") -
                          bytes,
                      shard + checkpoint_store_summary(manifest, 0).header_bytes, bytes);
}

static void copies_that_a_fault_made_differ_are_reported(void **state) {
  struct run run =
      run_job(2, LLAMA "steps=1 memory.ecc=none parallel.tensor=2 " SAVING
                       "'faults=[{kind: bit, step: 1, region: master, bit: 20, rank: 1, "
                       "index: 3, tensor: model.norm.weight}]'");
  json_t *warnings = json_at(export_to(run.folder.text, "hf"), "warnings");
  assert_int_equal(json_array_size(warnings), 1);
  assert_contains(json_string_value(json_array_get(warnings, 0)), "copies of some weights differ");
}

/* The fixture is of a `stream` run, so its manifest is made to say `real` after the refusal. */
static void a_checkpoint_of_format_1_is_read(void **state) {
  const char *file = "old/checkpoints/step-000000003/" MANIFEST_FILE;
  struct error error;
  json_t *manifest = NULL;
  assert_exit(shell("cp -r '" FIXTURES "/format-1/run' old"), 0);
  assert_export_fails("old", 2, "run it again with compute=real");
  assert_ok(json_read_checksummed(file, CHECKPOINT_FORMAT, &manifest, &error));
  json_put(keep(manifest), "sections.books.identity.binding.compute", json_string("real"));
  json_object_del(manifest, "checksum");
  assert_ok(json_write_checksummed(file, manifest, CHECKPOINT_FORMAT, true, &error));
  json_t *scenario = read_json("old/scenario.json");
  json_put(scenario, "model", json_string(FIXTURES "/gpt2-untied"));
  assert_ok(json_publish("old/scenario.json", scenario, true, &error));

  write_text("old/checkpoints/step-000000003/index.json",
             "{\"weight_map\": {\"a\": \"shard-00000.safetensors\", "
             "\"b\": \"shard-00001.safetensors\"}}");
  assert_int_equal(json_count_at(export_to("old", "hf"), "parameters"), 6536);
  assert_same_weights("hf", "old/checkpoints/step-000000003/index.json");
}

static void damage_and_full_folders_are_refused_and_leave_nothing(void **state) {
  struct run run = run_job(1, LLAMA "steps=1 checkpoint.keep=2 " SAVING);
  const char *folder = run.folder.text;
  assert_exit(shell("mkdir hf"), 0);
  export_to(folder, "hf");
  assert_string_equal(shell("ls hf").out, "config.json\nmodel.safetensors\n");
  write_text("hf/config.json", "mine");
  assert_exit(shell(TRAINMEM " export '%s' --out hf", folder), 2);
  assert_exit(shell(TRAINMEM " export '%s' --out hf/config.json", folder), 2);
  assert_string_equal(read_text("hf/config.json", NULL), "mine");
  assert_exit(shell(TRAINMEM " export '%s'", folder), 2);

  struct path shard = path_join(folder, LAST_OF_ONE "/shard-00000.safetensors");
  size_t bytes = 0;
  char *contents = read_text(shard.text, &bytes);
  contents[bytes / 5] ^= 1;
  write_bytes(shard.text, contents, bytes);
  assert_export_fails(folder, 4, "does not match its checksum");
  write_bytes(shard.text, contents, bytes - 1);
  assert_export_fails(folder, 4, "there is an earlier checkpoint");

  remove_tree(path_join(folder, LAST_OF_ONE).text);
  assert_contains(
      json_string_value(json_array_get(json_at(export_to(folder, "first"), "warnings"), 0)),
      "reached step 1, but its last checkpoint is of step 0");
}

static void other_folders_are_told_apart(void **state) {
  assert_export_fails(FIXTURES "/format-1/campaign-real", 2, "holds a campaign");
  assert_export_fails(FIXTURES "/format-1/sweep", 2, "name one of its runs");
  assert_export_fails(FIXTURES "/format-1/sweep/row1-run1", 2, "checkpoint.every=auto");
  assert_export_fails(FIXTURES "/llama", 2, "is not a run's output folder");
  assert_export_fails("missing", 2, "is not a folder");
}

RUN_TESTS(TEST(every_family_gives_its_loss_again_from_any_layout),
          TEST(a_fitted_model_is_described_as_it_was_trained),
          TEST(the_source_folder_gives_its_settings_and_its_tokenizer),
          TEST(a_model_that_a_silent_fault_damaged_is_exported_as_it_is),
          TEST(copies_that_a_fault_made_differ_are_reported),
          TEST(a_checkpoint_of_format_1_is_read),
          TEST(damage_and_full_folders_are_refused_and_leave_nothing),
          TEST(other_folders_are_told_apart))
