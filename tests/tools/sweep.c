/* A sweep's values, plan, rows and folder, with no run started. */
#include <sys/stat.h>
#include <unistd.h>

#include "cli/command_line.h"
#include "report/export/sweep_result.h"
#include "report/text/summary.h"
#include "tests/support/support.h"
#include "tools/sweep/sweep_folder.h"

struct opened {
  struct arguments arguments;
  struct sweep_plan plan;
  struct sweep_folder folder;
};

#define SWEEP(...) ((char *[]){"trainmem", "sweep", __VA_ARGS__, NULL})

static void close_sweep(struct opened *opened) {
  sweep_folder_close(&opened->folder);
  sweep_plan_free(&opened->plan);
  arguments_free(&opened->arguments);
}

/* It needs closing only if this succeeds. */
static bool open_sweep(struct opened *opened, char **words, struct error *error) {
  int count = 0;
  while (words[count])
    count++;
  *opened = (struct opened){0};
  bool ok = arguments_parse(&opened->arguments, count, words, error) &&
            sweep_plan_make(&opened->plan, &opened->arguments, error) &&
            sweep_folder_open(&opened->folder, &opened->plan, error) &&
            sweep_folder_recover_run(&opened->folder, error);
  if (!ok)
    close_sweep(opened);
  return ok;
}

static const json_t *row_of(const struct opened *opened, size_t row) {
  return json_array_get(json_at(opened->folder.sweep, "rows"), row);
}

static json_t *result_of(const char *status, int code, const char *digest, double step_s) {
  return keep(json_pack("{si ss si so s{sf} s{s{si si}}}", "schema", 1, "status", status,
                        "exit_code", code, "digest", json_text(digest), "step_seconds", "p50",
                        step_s, "cache", "message_bytes", "weights", 30, "forward", 12));
}

static void record_run(struct opened *opened, size_t row, const json_t *result) {
  struct error error;
  struct path folder;
  assert_ok(sweep_folder_begin_run(&opened->folder, row, &folder, &error));
  sweep_folder_record_run(&opened->folder, result);
  assert_ok(sweep_folder_publish(&opened->folder, &error));
}

static bool split_and_join(const char *text, char *out, size_t size, struct error *error) {
  struct argv values = {0};
  bool ok = sweep_plan_split_values(text, &values, error);
  out[0] = '\0';
  for (size_t i = 0; i < values.count; i++)
    text_append(out, size, "%s%s", i ? "|" : "", values.items[i]);
  argv_free(&values);
  return ok;
}

static void commas_split_only_outside_brackets_and_quotes(void **state) {
  static const char *const good[][2] = {
      {"a", "a"},
      {" 1 step , 2 steps", "1 step|2 steps"},
      {"[],[{kind: bit, rate: 1/step}]", "[]|[{kind: bit, rate: 1/step}]"},
      {"'a,b',\"c\\\",d\",'it'',s'", "'a,b'|\"c\\\",d\"|'it'',s'"},
      {"bob's.bin,ann's.bin", "bob's.bin|ann's.bin"},
      {"{tensor: '},'},x", "{tensor: '},'}|x"}};
  static const char *const bad[][2] = {{"", "value 1 is empty"},    {"a,,b", "value 2 is empty"},
                                       {"a, ", "value 2 is empty"}, {"[a,b", "lacks a ']'"},
                                       {"[a},b", "closes nothing"}, {"a,'b", "never closed"},
                                       {"\"a\\", "never closed"}};
  struct error error;
  char joined[200];
  char deep[100] = "";
  for (size_t i = 0; i < COUNT_OF(good); i++) {
    assert_ok(split_and_join(good[i][0], joined, sizeof joined, &error));
    assert_string_equal(joined, good[i][1]);
  }
  for (size_t i = 0; i < COUNT_OF(bad); i++)
    assert_refused(split_and_join(bad[i][0], joined, sizeof joined, &error), bad[i][1]);
  memset(deep, '[', sizeof deep - 1);
  assert_refused(split_and_join(deep, joined, sizeof joined, &error), "nested");
}

/* Nothing but the splitting commas is lost, and each value is whole. */
static void random_text_is_split_faithfully_or_refused(void **state) {
  static const char alphabet[] = "aab,,[]{}'\"\\:\xff";
  struct random random = test_random();
  int accepted = 0;
  for (int round = test_rounds(5000); round > 0; round--) {
    char text[16] = "";
    char joined[32] = "";
    char again[32];
    struct error error;
    for (uint64_t i = random_below(&random, sizeof text); i > 0; i--)
      text[i - 1] = alphabet[random_below(&random, sizeof alphabet - 1)];
    if (!split_and_join(text, joined, sizeof joined, &error)) {
      assert_int_equal(error.code, CODE_BAD_INPUT);
      continue;
    }
    accepted++;
    assert_int_equal(strlen(joined), strlen(text));
    for (size_t i = 0; text[i]; i++)
      assert_int_equal(joined[i] == '|' ? ',' : joined[i], text[i]);
    const char *last = strrchr(joined, '|') ? strrchr(joined, '|') + 1 : joined;
    assert_ok(split_and_join(last, again, sizeof again, &error));
    assert_string_equal(again, last);
  }
  assert_true(accepted > 0);
}

static void rows_are_every_combination_with_the_ranks_fastest(void **state) {
  struct opened opened;
  struct error error;
  struct argv command = {0};
  char **words =
      SWEEP("demo", "seed=1,2,3", "steps=4", "--ranks", "2,1e1", "--mpi-args", "-v", "--out=o");
  assert_ok(open_sweep(&opened, words, &error));
  assert_int_equal(opened.plan.rows, 6);
  assert_true(json_equal(json_at(opened.folder.sweep, "axes"),
                         keep(json_pack("[{ss s[sss]} {ss s[ss]}]", "key", "seed", "values", "1",
                                        "2", "3", "key", "ranks", "values", "2", "10"))));
  assert_string_equal(json_text_at(row_of(&opened, 3), "values.seed"), "2");
  assert_string_equal(json_text_at(row_of(&opened, 3), "status"), "pending");
  assert_int_equal(json_count_at(row_of(&opened, 3), "ranks"), 10);
  sweep_plan_add_arguments(&opened.plan, 3, &command);
  const char *expected[] = {"demo", "seed=2", "steps=4", "--ranks=10", "--mpi-args=-v"};
  assert_int_equal(command.count, COUNT_OF(expected));
  for (size_t i = 0; i < COUNT_OF(expected); i++)
    assert_string_equal(command.items[i], expected[i]);
  argv_free(&command);
  close_sweep(&opened);
}

static void what_is_wrong_for_every_row_is_refused_with_nothing_written(void **state) {
  static char *const cases[][3] = {
      {"memory.ecc=bogus,crc", "stpes=1,2", "did you mean steps"},
      {"seed=1,2", "steps=many", "steps: "},
      {"seed=1,2", "seed=3", "given twice"},
      {"seed=1,2,1", "steps=1", "there twice"},
      {"seed=1,2", "ranks=1,2", "write --ranks 1,2"},
      {"seed=1,2", "--ranks=1,0", "--ranks: '0'"},
      {"seed=1,2", "--ranks=2,2e0", "there twice"},
      {"seed=1,2", "--mpi-args=-v", "give --ranks"},
      {"--ranks=2", "--mpi-args='", "close every quote"},
      {"seed=1,2", "missing.yaml", "no scenario file"},
      {"seed=1,2", "/dev/null", "save the scenario first"},
      {"seed=1,2,3,4,5,6,7,8,9,10,11", "--repeat=1000", "allow 909 repeats"}};
  struct opened opened;
  struct error error;
  for (size_t i = 0; i < COUNT_OF(cases); i++)
    assert_refused(open_sweep(&opened, SWEEP(cases[i][0], cases[i][1]), &error), cases[i][2]);
  assert_refused(open_sweep(&opened,
                            SWEEP("seed=1,2,3,4,5,6,7", "steps=1,2,3,4,5,6,7", "a=1,2,3,4,5,6,7",
                                  "b=1,2,3,4,5,6,7", "c=1,2,3,4,5,6,7"),
                            &error),
                 "16807 combinations");
  assert_false(path_exists("runs"));
}

static void a_row_has_its_worst_status_and_the_median_of_its_whole_runs(void **state) {
  struct opened opened;
  struct error error;
  assert_ok(open_sweep(&opened, SWEEP("seed=1,2", "--out=o", "--repeat=5"), &error));
  const json_t *row = row_of(&opened, 0);
  record_run(&opened, 0, result_of("completed", 0, "aa", 9));
  record_run(&opened, 0, result_of("completed", 5, "aa", 1));
  record_run(&opened, 0, result_of("completed", 0, "aa", 2));
  assert_int_equal(json_count_at(row, "exit_code"), 5);
  assert_string_equal(json_text_at(row, "digest"), "aa");
  assert_near(json_figure_at(row, "figures.step_s.median"), 2, 0);
  record_run(&opened, 0, result_of("unrecoverable", 3, NULL, 100));
  record_run(&opened, 0, result_of("corrupt", 4, "bb", 4));
  assert_string_equal(json_text_at(row, "status"), "unrecoverable");
  assert_true(json_is_true(json_at(row, "digests_differ")) && json_is_null(json_at(row, "digest")));
  assert_true(json_equal(
      json_at(row, "figures.step_s"),
      keep(json_pack("{sf sf sf si}", "median", 3.0, "min", 1.0, "max", 9.0, "count", 4))));
  assert_near(json_figure_at(row, "figures.message_bytes.median"), 42, 0);
  assert_true(json_is_null(json_at(row, "figures.loss")));

  FILE *out = fopen("shown", "we");
  check(out, "cannot write");
  summary_of_sweep(out, opened.folder.sweep, "o");
  fclose(out);
  assert_contains(read_text("shown", NULL), "row 1: digests differ between repeats");
  assert_contains(read_text("shown", NULL), "3.00 s  266.7%");
  assert_contains(read_text("o/" SWEEP_CSV, NULL), "\n1,1,1,5,unrecoverable,3,,true,,3,1,9,");
  assert_contains(read_text("o/" RUNS_CSV, NULL), "\n1,5,1,1,row1-run5,corrupt,4,bb,,,4,");
  close_sweep(&opened);
}

static void users_text_stays_text_in_the_tables(void **state) {
  struct opened opened;
  struct error error;
  assert_ok(open_sweep(&opened, SWEEP("model==1+1,\"a,b\"", "--out=o"), &error));
  record_run(&opened, 0,
             keep(json_pack("{ss si ss}", "status", "failed", "exit_code", 2, "error", "@x")));
  assert_contains(read_text("o/" SWEEP_CSV, NULL), "\n1,'=1+1,1,1,refused,2,,false,'@x,");
  assert_contains(read_text("o/" SWEEP_CSV, NULL), "\n2,\"\"\"a,b\"\"\",1,0,pending,");
  assert_contains(read_text("o/" RUNS_CSV, NULL), "\n1,1,'=1+1,1,,refused,2,,'@x,");
  close_sweep(&opened);
}

static void another_sweep_is_refused_with_the_difference(void **state) {
  struct opened opened;
  struct opened other;
  struct error error;
  char **words = SWEEP("s.yaml", "seed=1,2", "steps=1,2", "--out=o");
  write_text("s.yaml", "memory: {ecc: crc}");
  assert_ok(open_sweep(&opened, words, &error));
  record_run(&opened, 0, result_of("completed", 0, "aa", 1));
  assert_refused(open_sweep(&other, words, &error), "a sweep is running");
  write_text("s.yaml", "memory: {ecc: none}");
  assert_refused(sweep_plan_check_unchanged(&opened.plan, &error), "has changed");
  close_sweep(&opened);
  assert_refused(open_sweep(&other, words, &error), "memory.ecc was crc and would be none");
  write_text("s.yaml", "# only its words are new\nmemory.ecc: CRC");
  assert_refused(open_sweep(&other, SWEEP("s.yaml", "seed=1,3", "steps=1,2", "--out=o"), &error),
                 "seed was 1,2 and would be 1,3");
  assert_refused(open_sweep(&other, SWEEP("s.yaml", "steps=1,2", "seed=1,2", "--out=o"), &error),
                 "another order");
  assert_refused(
      open_sweep(&other, SWEEP("s.yaml", "seed=1,2", "steps=1,2", "--ranks=2", "--out=o"), &error),
      "--ranks was unset and would be 2");
  assert_ok(open_sweep(&opened, words, &error));
  assert_int_equal(sweep_count_runs(opened.folder.sweep), 1);
  close_sweep(&opened);
}

static void what_is_not_ours_is_left_alone(void **state) {
  static const char *const names[] = {"sweep.json", "sweep.csv", "runs.csv", "result.json"};
  struct opened opened;
  struct error error;
  struct path folder;
  mkdir("o", 0777);
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    write_text(path_join("o", names[i]).text, "{}");
    assert_refused(open_sweep(&opened, SWEEP("seed=1,2", "--out=o"), &error), names[i]);
    assert_string_equal(read_text(path_join("o", names[i]).text, NULL), "{}");
    assert_false(path_exists("o/sweep.lock"));
    unlink(path_join("o", names[i]).text);
  }
  mkdir("o/row1-run1", 0777);
  write_text("o/row1-run1/steps.jsonl", "mine");
  write_text("o/runs.csv.old.part", "mine");
  assert_ok(open_sweep(&opened, SWEEP("seed=1,2", "--out=o"), &error));
  assert_ok(sweep_folder_begin_run(&opened.folder, 0, &folder, &error));
  assert_string_equal(folder.text, "o/row1-run1-2");
  json_put(opened.folder.sweep, "in_hand.folder", json_text("row1-run1/../row1-run1"));
  assert_ok(sweep_folder_recover_run(&opened.folder, &error));
  assert_true(path_exists("o/row1-run1/steps.jsonl") && path_exists("o/runs.csv.old.part"));
  close_sweep(&opened);
}

/* As after a kill that came between the end of a run and its entry in the table. */
static void an_interrupted_run_is_kept_only_if_it_had_finished(void **state) {
  static const char *const statuses[] = {"running", "stopped", "corrupt", "completed"};
  char **words = SWEEP("seed=1,2", "--out=o");
  struct opened opened;
  struct error error;
  struct path folder;
  for (size_t i = 0; i < COUNT_OF(statuses); i++) {
    bool finished = i + 1 == COUNT_OF(statuses);
    assert_ok(open_sweep(&opened, words, &error));
    assert_ok(sweep_folder_begin_run(&opened.folder, 1, &folder, &error));
    close_sweep(&opened);
    assert_ok(folder_make("o/row2-run1/checkpoints/1", &error));
    assert_ok(
        json_publish("o/row2-run1/result.json", result_of(statuses[i], 0, "aa", 1), true, &error));
    assert_ok(open_sweep(&opened, words, &error));
    assert_string_equal(json_text_at(row_of(&opened, 1), "status"),
                        finished ? "completed" : "pending");
    assert_int_equal(path_exists(folder.text), finished);
    close_sweep(&opened);
  }
}

static void damage_a_value(json_t *parent, struct random *random) {
  const char *key = NULL;
  json_t *child = NULL;
  uint64_t index = random_below(random, json_object_size(parent) + json_array_size(parent));
  uint64_t passed = 0;
  json_object_foreach(parent, key, child) {
    if (passed++ == index)
      break;
  }
  child = key ? child : json_array_get(parent, index);
  if (json_object_size(child) + json_array_size(child) > 0 && random_below(random, 5) > 0) {
    damage_a_value(child, random);
    return;
  }
  json_t *wrong = keep(json_pack("[n i f s [] {}]", -1, 1e300, "\033"));
  json_t *chosen = json_array_get(wrong, random_below(random, json_array_size(wrong)));
  assert_int_equal(
      key ? json_object_set(parent, key, chosen) : json_array_set(parent, index, chosen), 0);
}

static void a_damaged_table_is_shown_and_carried_on_or_refused(void **state) {
  struct random random = test_random();
  char **words = SWEEP("seed=1,2", "--out=o");
  struct opened opened;
  struct error error;
  assert_ok(open_sweep(&opened, words, &error));
  record_run(&opened, 0, result_of("completed", 0, "aa", 1));
  close_sweep(&opened);
  const json_t *whole = read_json("o/sweep.json");
  FILE *out = fopen("shown", "we");
  check(out, "cannot write");
  for (int round = test_rounds(150); round > 0; round--) {
    json_t *sweep = keep(json_deep_copy(whole));
    damage_a_value(round % 2 ? sweep : json_at(sweep, "rows"), &random);
    json_dump_file(sweep, "o/sweep.json", 0);
    summary_of_sweep(out, sweep, "o");
    if (!open_sweep(&opened, words, &error)) {
      assert_int_equal(error.code, CODE_BAD_INPUT);
      continue;
    }
    assert_ok(sweep_csv_publish("o", opened.folder.sweep, &error));
    assert_in_range(sweep_count_runs(opened.folder.sweep), 0, 1);
    close_sweep(&opened);
  }
  fclose(out);
  assert_null(strchr(read_text("shown", NULL), '\033'));
}

RUN_TESTS(TEST(commas_split_only_outside_brackets_and_quotes),
          TEST(random_text_is_split_faithfully_or_refused),
          TEST(rows_are_every_combination_with_the_ranks_fastest),
          TEST(what_is_wrong_for_every_row_is_refused_with_nothing_written),
          TEST(a_row_has_its_worst_status_and_the_median_of_its_whole_runs),
          TEST(users_text_stays_text_in_the_tables),
          TEST(another_sweep_is_refused_with_the_difference), TEST(what_is_not_ours_is_left_alone),
          TEST(an_interrupted_run_is_kept_only_if_it_had_finished),
          TEST(a_damaged_table_is_shown_and_carried_on_or_refused))
