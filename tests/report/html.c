/* HTML reports of hand-made and of damaged folders. */
#include <unistd.h>

#include "report/html/report.h"
#include "tests/support/pages.h"

#define SAMPLES FIXTURES "/reported"
#define BARE_RUN(status) "{\"schema\":1,\"status\":\"" status "\"}"
#define HOSTILE "=<script>\"a\",&"
#define HOSTILE_SHOWN "=&lt;script&gt;&quot;a&quot;,&amp;"
#define HOSTILE_CELL "\"'=<script>\"\"a\"\",&\""

static const char *report(void) {
  struct error error;
  json_t *written = NULL;
  assert_ok(report_write(".", "figures", &written, &error));
  keep(written);
  return read_page(".");
}

static void save(const char *name, const json_t *value) {
  assert_int_equal(json_dump_file(value, name, JSON_ENCODE_ANY), 0);
}

static void put_step(FILE *out, int step, double t_s, int launch, double loss) {
  fprintf(out,
          "{\"step\":%d,\"t_s\":%g,\"seconds\":1,\"useful_bytes\":2e9,\"launch\":%d,\"loss\":%g}\n",
          step, t_s, launch, loss);
}

static void a_steps_last_line_counts_and_a_torn_one_does_not(void **state) {
  FILE *out = fopen("steps.jsonl", "we");
  check(out, "cannot write");
  for (int step = 1; step <= 4; step++)
    put_step(out, step, step, 1, 9);
  put_step(out, 2, 10, 2, 5);
  put_step(out, 3, 12, 2, 4);
  fputs("{\"step\":4,\"t_s\":13,\"seconds\":1,\"useful_bytes\":2", out);
  fclose(out);
  write_text("result.json", BARE_RUN("running"));
  const char *page = report();
  assert_contains(page, "<span>Steps</span><b>3</b>");
  assert_contains(page, "<span>Sustained bandwidth</span><b>0.5 GB/s</b>");
  assert_contains(page, "<span>Goodput</span><b>n/a</b>");
  assert_contains(page, "Memory by region is not in this result.");
  assert_null(strstr(page, "damaged"));
  assert_string_equal(read_text("figures/loss.csv", NULL),
                      "series,from_step,to_step,loss,low,high,count,basis\n"
                      "training loss,1,1,9,9,9,1,measured\n"
                      "training loss,2,2,5,5,5,1,measured\n"
                      "training loss,3,3,4,4,4,1,measured\n");
  assert_contains(read_text("figures/bandwidth.csv", NULL), "useful,4,9,0,0,0,1,measured\n"
                                                            "useful,9,10,2,2,2,1,measured\n"
                                                            "useful,10,12,1,1,1,1,measured\n");
  assert_near(bytes_under(csv_numbers("figures/bandwidth.csv", "useful,")), 6e9, 1);
  assert_near(bytes_under(csv_numbers("figures/bandwidth.csv", "rolled back,")), 6e9, 1);
}

static void a_curve_far_below_the_ceiling_has_the_axis_to_itself(void **state) {
  write_text("steps.jsonl",
             "{\"step\":1,\"t_s\":1,\"seconds\":1,\"useful_bytes\":2e9}\n"
             "{\"step\":2,\"t_s\":6,\"seconds\":1,\"useful_bytes\":2e9,\"memtest_s\":4}\n");
  write_text("result.json",
             "{\"schema\":1,\"status\":\"running\",\"bandwidth\":{\"ceiling_gbps\":5}}");
  const char *page = report();
  assert_contains(page, "(5 GB/s, off the scale)");
  assert_contains(page, "<span>Sustained bandwidth</span><b>2 GB/s</b>");
  assert_contains(read_text("figures/bandwidth.csv", NULL), "useful,1,6,2,2,2,1,measured\n");
}

static void a_long_run_in_a_storm_keeps_its_dip_on_a_small_page(void **state) {
  enum { STEPS = 20000, SLOW = 12345 };
  FILE *steps = fopen("steps.jsonl", "we");
  FILE *faults = fopen("faults.jsonl", "we");
  double struck = 0;
  int dips = 0;
  check(steps && faults, "cannot write");
  for (int step = 1; step <= STEPS; step++) {
    put_step(steps, step, step + (step >= SLOW ? 3 : 0), 1, 5);
    fprintf(faults, "{\"kind\":\"bit\",\"outcome\":\"corrected\",\"t_struck_s\":%d}\n",
            step * 7919 % STEPS);
  }
  fclose(steps);
  fclose(faults);
  write_text("result.json", BARE_RUN("completed"));
  assert_true(strlen(report()) < 200000);
  const json_t *useful = csv_numbers("figures/bandwidth.csv", "useful,");
  const json_t *marks = csv_numbers("figures/bandwidth.csv", "fault: bit,");
  assert_near(bytes_under(useful), 2e9 * STEPS, 1e3);
  for (size_t i = 0; i < json_array_size(useful); i++)
    dips += cell_at(useful, i, 3) == 0.5 && cell_at(useful, i, 0) < SLOW &&
            cell_at(useful, i, 1) > SLOW;
  for (size_t i = 0; i < json_array_size(marks); i++)
    struck += cell_at(marks, i, 5);
  assert_int_equal(dips, 1);
  assert_near(struck, STEPS, 0);
}

static void of_thousands_of_ranks_the_slowest_is_named_and_its_host_stays_text(void **state) {
  json_t *result =
      keep(json_pack("{si ss si ss s[s] s[] s[]}", "schema", 1, "status", "failed", "exit_code", 1,
                     "error", HOSTILE, "warnings", HOSTILE, "ranks", "hosts"));
  for (int rank = 0; rank < 3000; rank++) {
    bool slow = rank == 2718;
    const char *host = slow ? HOSTILE : "sound";
    json_array_append_new(json_at(result, "ranks"),
                          json_pack("{si ss si si si s{si}}", "rank", rank, "host", host, "stage",
                                    7, "steps", 10, "busy_s", slow ? 30 : 20, "time", "compute",
                                    20));
    json_array_append_new(json_at(result, "hosts"),
                          json_pack("{ss ss ss si}", "name", host, "verdict", slow ? "slow" : "ok",
                                    "reason", slow ? HOSTILE : "", "gbps", slow ? 2 : 3));
  }
  save("result.json", result);
  const char *page = report();
  assert_true(strlen(page) < 250000);
  assert_contains(page, "<b>Error</b>: " HOSTILE_SHOWN);
  assert_contains(page, "Host " HOSTILE_SHOWN " is slow");
  assert_contains(page,
                  "rank 2718 (stage 7) on " HOSTILE_SHOWN ": busy for 3.00 s per step, 1.50x");
  assert_contains(read_text("figures/hosts.csv", NULL), "basis\nwhile busy," HOSTILE_CELL ",2,");
  assert_well_formed(read_text("figures/hosts.svg", NULL));
}

static json_t *sweep_row(const char *ranks, const char *value, double step_s) {
  bool ran = step_s > 0;
  return json_pack("{s{ss ss} ss si ss? s{so?}}", "values", "ranks", ranks, "../k", value, "status",
                   ran ? "completed" : "refused", "exit_code", ran ? 0 : 2, "error",
                   ran ? NULL : "too few", "figures", "step_s",
                   ran ? json_pack("{sf sf sf si}", "median", step_s, "min", step_s - 1, "max",
                                   step_s + 2, "count", 3)
                       : NULL);
}

static void a_sweep_has_medians_with_spread_and_its_refused_rows(void **state) {
  save("sweep.json", keep(json_pack("{si ss si s[{ss s[sss]} {ss s[ss]}] s[oooooo]}", "schema", 1,
                                    "status", "completed", "repeat", 3, "axes", "key", "ranks",
                                    "values", "1", "2", "4", "key", "../k", "values", "a", HOSTILE,
                                    "rows", sweep_row("1", "a", 8), sweep_row("1", HOSTILE, 0),
                                    sweep_row("2", "a", 4), sweep_row("2", HOSTILE, 5),
                                    sweep_row("4", "a", 2), sweep_row("4", HOSTILE, 3))));
  const char *page = report();
  assert_contains(page, "Rows: 6 in all, 5 completed, 1 refused.");
  assert_contains(page, "ranks=1 ../k=" HOSTILE_SHOWN "</td><td>refused</td><td>2</td><td>too few");
  assert_contains(read_text("figures/step_s-by-ranks.csv", NULL),
                  "series,ranks,step_s,min,max,runs,basis\n../k=a,1,8,7,10,3,measured\n");
  assert_contains(read_text("figures/step_s-by----k.csv", NULL),
                  "\nranks=1," HOSTILE_CELL ",,,,,measured\n");
  assert_contains(read_text("figures/step_s-by----k.svg", NULL), ">1 refused<");
}

static void a_gpus_probe_tells_measured_from_modelled_and_unavailable(void **state) {
  write_text("probe.json", "{\"schema\":1,\"status\":\"completed\",\"probe\":\"gpu\",\"read_gbps\":"
                           "750,\"theoretical_gbps\":1000,\"cluster\":{\"points\":[{\"blocks\":2,"
                           "\"strided_32\":{\"gpu_gbps\":40}}]}}");
  assert_contains(report(), "<b>750 GB/s</b><small>measured; 75% of theoretical");
  const char *rates = read_text("figures/probe-gpu.csv", NULL);
  assert_contains(rates, ",read,750,measured\nmedian trial,sum,,measured\n");
  assert_contains(rates, ",theoretical,1000,modelled\n");
  assert_contains(read_text("figures/probe-gpu-cluster.csv", NULL), "strided_32,2,40,measured\n");
}

static void only_our_own_files_are_replaced(void **state) {
  static const char *const names[] = {"report.html", "figures/probe-gpu.svg",
                                      "figures/probe-gpu.csv"};
  struct error error;
  json_t *written = NULL;
  assert_refused(report_write(".", "", &written, &error), "holds nothing to report");
  write_text("probe.json",
             "{\"schema\":1,\"status\":\"completed\",\"probe\":\"gpu\",\"read_gbps\":1}");
  assert_refused(report_write("probe.json", "", &written, &error), "is not a folder");
  assert_refused(report_write(".", "probe.json/x", &written, &error), "--export:");
  assert_string_equal(report(), report());
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    unlink("report.html");
    write_text(names[i], "series,mine\n");
    assert_refused(report_write(".", "figures", &written, &error), "did not write it");
    assert_string_equal(read_text(names[i], NULL), "series,mine\n");
    assert_int_equal(unlink(names[i]), 0);
    assert_false(path_exists("report.html"));
  }
}

static json_t *odd_value(struct random *random) {
  static const char *const values[] = {
      "null",   "0",    "-1", "1e308", "-3e38", "3e38",     "1e-300",     "9223372036854775807",
      "[[],1]", "true", "{}", "\"\"",  "0.5",   "\"<b>&\"", "\"running\""};
  return json_loads(values[random_below(random, COUNT_OF(values))], JSON_DECODE_ANY, NULL);
}

/* Replaces about one value in `odds`. */
static void garble(json_t *value, struct random *random, uint64_t odds) {
  for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at)) {
    if (random_below(random, odds) == 0)
      json_object_iter_set_new(value, at, odd_value(random));
    garble(json_object_iter_value(at), random, odds);
  }
  for (size_t i = 0; i < json_array_size(value); i++) {
    if (random_below(random, odds) == 0)
      json_array_set_new(value, i, odd_value(random));
    garble(json_array_get(value, i), random, odds);
  }
}

/* Copies a sample file with some values changed, and now and then a byte or its length too. */
static void copy_damaged(json_t *samples, const char *from, const char *to, struct random *random) {
  if (!json_object_get(samples, from))
    json_object_set(samples, from, read_json_lines(path_join(SAMPLES, from).text));
  json_t *lines = json_deep_copy(json_object_get(samples, from));
  FILE *out = fopen(to, "we");
  check(out, "cannot write %s", to);
  for (size_t i = 0; i < json_array_size(lines); i++) {
    garble(json_array_get(lines, i), random, 8 + random_below(random, 60));
    json_dumpf(json_array_get(lines, i), out, 0);
    fputc('\n', out);
  }
  json_decref(lines);
  long at = (long)random_below(random, (uint64_t)ftell(out));
  if (random_below(random, 8) == 0 && fseek(out, at, SEEK_SET) == 0)
    fputc((int)random_below(random, 256), out);
  fclose(out);
  if (random_below(random, 12) == 0)
    assert_int_equal(truncate(to, at), 0);
}

/* This avoids read_page(), whose large buffer is slow under a sanitizer. */
static bool page_has_figure(void) {
  struct error error;
  char *page = NULL;
  size_t bytes = 0;
  assert_ok(file_read_all("report.html", MIB, &page, &bytes, &error));
  assert_well_formed(page);
  bool has = strstr(page, "<svg") != NULL;
  free(page);
  return has;
}

static void damaged_files_give_a_page_or_a_clear_error(void **state) {
  static const char *const mains[][2] = {
      {"run.json", "result.json"},      {"sweep.json", "sweep.json"},
      {"campaign.json", "result.json"}, {"run.json", "result.json"},
      {"bandwidth.json", "probe.json"}, {"latency.json", "probe.json"}};
  static const char *const logs[][2] = {{"steps.jsonl", "steps.jsonl"},
                                        {"events.jsonl", "events.jsonl"},
                                        {"journal.jsonl", "journal/faults.1.0.jsonl"},
                                        {"trace.jsonl", "journal/trace.0.jsonl"}};
  struct random random = test_random();
  struct error error;
  int rounds = 30 + test_rounds(90);
  int pages = 0;
  json_t *samples = keep(json_object());
  assert_ok(folder_make("journal", &error));
  for (int round = 0; round < rounds; round++) {
    const char *const *files = mains[(size_t)round % COUNT_OF(mains)];
    json_t *written = NULL;
    copy_damaged(samples, files[0], files[1], &random);
    for (size_t i = 0; text_starts_with(files[0], "run") && i < COUNT_OF(logs); i++)
      copy_damaged(samples, logs[i][0], logs[i][1], &random);
    if (report_write(".", "", &written, &error))
      pages += page_has_figure();
    else
      check(error.code == CODE_BAD_INPUT && strstr(error.message, files[1]), "%s", error.message);
    json_decref(written);
    unlink(files[1]);
  }
  assert_in_range(pages, rounds / 3, rounds - 1);
}

RUN_TESTS(TEST(a_steps_last_line_counts_and_a_torn_one_does_not),
          TEST(a_curve_far_below_the_ceiling_has_the_axis_to_itself),
          TEST(a_long_run_in_a_storm_keeps_its_dip_on_a_small_page),
          TEST(of_thousands_of_ranks_the_slowest_is_named_and_its_host_stays_text),
          TEST(a_sweep_has_medians_with_spread_and_its_refused_rows),
          TEST(a_gpus_probe_tells_measured_from_modelled_and_unavailable),
          TEST(only_our_own_files_are_replaced), TEST(damaged_files_give_a_page_or_a_clear_error))
