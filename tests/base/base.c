#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/clock.h"
#include "base/exact_sum.h"
#include "base/heap.h"
#include "base/histogram.h"
#include "base/invariant.h"
#include "base/statistics.h"
#include "base/units.h"
#include "base/yaml_document.h"
#include "tests/support/support.h"

static void reads_sizes_as_people_type_them(void **state) {
  static const struct {
    const char *text;
    uint64_t bytes;
  } cases[] = {{"4096", 4096}, {"4 GiB", 4 * GIB}, {"4gib", 4 * GIB},      {"1.5MB", 1500000},
               {"2kB", 2000},  {"1e3 B", 1000},    {"4\xc2\xa0KiB", 4096}, {"1_000", 1000}};
  struct error error;
  uint64_t bytes = 0;
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    assert_ok(parse_size(cases[i].text, &bytes, &error));
    assert_int_equal(bytes, cases[i].bytes);
    assert_ok(parse_size(show_exact_size(bytes).text, &bytes, &error));
    assert_int_equal(bytes, cases[i].bytes);
  }
  static const char *const wrong[] = {"4G", "4 s", "-1MB", "GiB", "", "1,5MB", "0x10", "1e30GB"};
  for (size_t i = 0; i < COUNT_OF(wrong); i++)
    assert_refused(parse_size(wrong[i], &bytes, &error), "is not a size");
}

static void reads_times_counts_and_rates(void **state) {
  struct error error;
  struct rate rate;
  struct amount amount;
  uint64_t value = 0;
  double number = 0;
  assert_ok(parse_time("1.5 h", &value, &error));
  assert_int_equal(value, 5400 * NS_PER_S);
  assert_refused(parse_time("60", &value, &error), "is not a time");
  assert_ok(parse_count("1e3", &value, &error));
  assert_int_equal(value, 1000);
  assert_ok(parse_count("9223372036854775807", &value, &error));
  assert_int_equal(value, INT64_MAX);
  assert_refused(parse_count("9223372036854775808", &value, &error), "too large");
  assert_refused(parse_count("2.5", &value, &error), "whole number");
  assert_refused(parse_count("1,000", &value, &error), "whole number");
  assert_refused(parse_number("nan", &number, &error), "not a number");
  assert_ok(parse_rate("10 / m", &rate, &error));
  assert_string_equal(show_exact_rate(rate).text, "10/m");
  assert_ok(parse_rate("0.5/Step", &rate, &error));
  assert_string_equal(show_exact_rate(rate).text, "0.5/step");
  assert_refused(parse_rate("2", &rate, &error), "is not a rate");
  assert_ok(parse_amount("70 %", &amount, &error));
  assert_near(amount.share, 0.7, 1e-12);
  assert_refused(parse_amount("70", &amount, &error), "size or a share");
  assert_refused(parse_amount("120%", &amount, &error), "at most 100%");
  double share = 0;
  assert_true(parse_share("25 %", &share, &error) && share == 0.25);
  assert_true(parse_share("0.1", &share, &error) && share == 0.1);
  assert_true(parse_share("ON", &share, &error) && share == 1);
  assert_true(parse_share("off", &share, &error) && share == 0);
  assert_refused(parse_share("25", &share, &error), "0.25 or 25%");
}

static void percentiles_are_within_one_percent(void **state) {
  static struct histogram histogram;
  for (uint64_t i = 1; i <= 100000; i++)
    histogram_add(&histogram, i * 1000);
  assert_near(histogram_percentile(&histogram, 0.5), 5e7, 5e5);
  assert_near(histogram_percentile(&histogram, 0.99), 9.9e7, 9.9e5);
  assert_int_equal(histogram_percentile(&histogram, 1), 100000000);
  histogram_add(&histogram, UINT64_MAX);
  assert_int_equal(histogram_percentile(&histogram, 1), UINT64_MAX);
}

/* The values are those of the usual tables: t is 2.776 for 4 degrees of freedom and 2.093 for 19,
 * and the median of 20 lies between the 6th and the 15th. */
static void intervals_of_means_and_medians_match_the_tables(void **state) {
  struct moments moments = {0};
  double values[20];
  for (int i = 0; i < 20; i++) {
    values[i] = i + 1;
    moments_add(&moments, values[i]);
    if (i == 0)
      assert_true(isnan(mean_interval(&moments).high));
    if (i == 4)
      assert_near(mean_interval(&moments).high, 3 + 2.776 * sqrt(2.5 / 5), 1e-3);
  }
  assert_near(mean_interval(&moments).low, 10.5 - 2.093 * sqrt(35.0 / 20), 1e-3);
  assert_near(median_interval(values, 20).low, 6, 0);
  assert_near(median_interval(values, 20).high, 15, 0);
  assert_near(median_interval(values, 6).high, 6, 0);
  assert_true(isnan(median_interval(values, 5).high));
}

static void random_floats_depend_only_on_their_index(void **state) {
  static float all[100000];
  float some[10];
  double squares = 0;
  random_floats(7, 0, COUNT_OF(all), 0.02F, all);
  random_floats(7, 501, COUNT_OF(some), 0.02F, some);
  assert_memory_equal(some, all + 501, sizeof some);
  for (size_t i = 0; i < COUNT_OF(all); i++)
    squares += all[i] * all[i];
  assert_near(sqrt(squares / 100000), 0.02, 0.0002);
}

static void lost_work_is_charged_to_recovery(void **state) {
  struct stopwatch watch;
  stopwatch_start(&watch);
  uint64_t start_ns = watch.since_ns;
  struct stopwatch mark = stopwatch_snapshot(&watch);
  stopwatch_switch(&watch, ACTIVITY_COMPUTE);
  clock_back_off(NS_PER_S);
  stopwatch_switch(&watch, ACTIVITY_COMM);
  stopwatch_charge_to_recovery(&watch, &mark);
  assert_int_equal(watch.spent_ns[ACTIVITY_COMPUTE], 0);
  assert_int_equal(watch.current, ACTIVITY_COMM);
  assert_int_equal(watch.spent_ns[ACTIVITY_IDLE] + watch.spent_ns[ACTIVITY_RECOVERY],
                   watch.since_ns - start_ns);
}

static void messages_are_safe_to_print(void **state) {
  struct error error;
  error_set(&error, CODE_BAD_INPUT, "%s", "a\033[2J\xff \xc3\xa9 \xed\xa0\x80 \xc3");
  assert_string_equal(error.message, "a?[2J? \xc3\xa9 ??? ?");
}

static bool parses(const char *text, struct error *error) {
  struct document document;
  bool ok = document_parse(&document, "f", text, strlen(text), error);
  document_free(&document);
  return ok;
}

static void reads_aliases_merges_and_pythons_json(void **state) {
  const char *yaml = "a: &x {p: 1, q: 2}\nb: {<<: *x, q: 3}\nc: 'null'\nd:\n";
  const char *json = "{\n\t\"limit\":[0.0,Infinity],\n\t\"name\":\"\\ud83d\\ude00 a\\/b\"\n}";
  struct document document;
  struct error error;
  assert_ok(document_parse(&document, "f", yaml, strlen(yaml), &error));
  assert_string_equal(node_get(node_get(document.root, "b"), "p")->text, "1");
  assert_string_equal(node_get(node_get(document.root, "b"), "q")->text, "3");
  assert_int_equal(node_get(document.root, "c")->kind, NODE_SCALAR);
  assert_int_equal(node_get(document.root, "d")->kind, NODE_NULL);
  document_free(&document);
  assert_ok(parses(json, &error));
  assert_refused(parses("a: 1\nb: 2\na: 3\n", &error), "f:3: 'a' is given twice (also on line 1)");
  assert_refused(parses("a:\n\tb: 1\n", &error), "not tabs");
  assert_refused(parses("a: 1\n---\nb: 2\n", &error), "second document");
  assert_refused(parses("a: &x [*x]\n", &error), "no finished anchor");
}

#define SAVED(text)                                                                                \
  { text, sizeof(text) - 1 }
#define NBSP "\xc2\xa0"

static void reads_a_file_however_it_was_saved(void **state) {
  static const struct {
    const char *text;
    size_t bytes;
  } files[] = {
      SAVED("\xef\xbb\xbfp:\r\n  q: 1\r\n"),
      SAVED("p:\r  q: 1\r"),
      SAVED("\xff\xfep\0:\0\r\0\n\0 \0q\0:\0 \0\x31\0"),
      SAVED("p:\n  q: 1\n\x1a"),
      SAVED("p:\n  q: 1\n\0"),
      SAVED("p:\n\t\n\t# tabs\n  q: 1\t\n"),
      SAVED("p:\n" NBSP NBSP "q:" NBSP "1" NBSP "\n"),
      SAVED("# 5 \xb5s\np: # it's d\xe9j\xe0 vu\n  q: '1' # \xe9\n"),
      SAVED("// top\n{\"p\": {\"url\": \"a // b\", // why\n" NBSP "\"q\":" NBSP "1,}} // end")};
  for (size_t i = 0; i < COUNT_OF(files); i++) {
    struct document document;
    struct error error;
    write_bytes("saved", files[i].text, files[i].bytes);
    assert_ok(document_read(&document, "saved", &error));
    const struct node *value = node_get(node_get(document.root, "p"), "q");
    check(value && strcmp(value->text, "1") == 0, "file %zu was misread", i);
    document_free(&document);
  }
}

static void keeps_the_text_of_values(void **state) {
  struct document document;
  struct error error;
  write_text("saved",
             "{\"p\": \"x:" NBSP "y \\\" // #\", \"q\": \"\\ud83d\\ude00\\\\ud83d\", r: //host/s}");
  assert_ok(document_read(&document, "saved", &error));
  assert_string_equal(node_get(document.root, "p")->text, "x:" NBSP "y \" // #");
  assert_string_equal(node_get(document.root, "q")->text, "\xf0\x9f\x98\x80\\ud83d");
  assert_string_equal(node_get(document.root, "r")->text, "//host/s");
  document_free(&document);
}

static void refuses_what_would_lose_a_value(void **state) {
  struct error error;
  assert_refused(parses("{\xe2\x80\x9cp\xe2\x80\x9d: 1}", &error), "curly quote");
  assert_refused(parses("{\xe2\x80\x8b\"p\": 1}", &error), "zero-width space");
  assert_refused(parses("{/* size */ \"p\": 1}", &error), "/* comment");
  assert_refused(parses("{\"p\": 32,000\n}", &error), "f:1: '000' is not a key with a value");
  assert_refused(parses("{p = 1}", &error), "is not a key with a value");
  struct document document;
  write_bytes("saved", "p: 1\n\0\0\0\0", 9);
  assert_refused(document_read(&document, "saved", &error), "a NUL at byte 5");
  document_free(&document);
  write_text("saved", "p: 'a #\xe9'\n");
  assert_refused(document_read(&document, "saved", &error), "not UTF-8");
  document_free(&document);
}

static void refuses_documents_past_the_limits(void **state) {
  static char text[DOCUMENT_MAX_BYTES + 1];
  struct document document;
  struct error error;
  for (int depth = 32; depth <= 33; depth++) {
    memset(text, '[', (size_t)depth);
    memset(text + depth, ']', (size_t)depth);
    assert_int_equal(parses(text, &error), depth == 32);
  }
  assert_contains(error.message, "nested more than 32 deep");

  text_format(text, sizeof text, "a0: &a0 [x, x, x, x, x, x, x, x]\n");
  for (int i = 1; i < 12; i++)
    text_append(text, sizeof text, "a%d: &a%d [*a%d, *a%d, *a%d, *a%d]\n", i, i, i - 1, i - 1,
                i - 1, i - 1);
  assert_refused(parses(text, &error), "aliases expand past");

  text_format(text, sizeof text, "a0: &a0 [x]\n");
  for (int i = 1; i < 40; i++)
    text_append(text, sizeof text, "a%d: &a%d [*a%d]\n", i, i, i - 1);
  assert_refused(parses(text, &error), "aliases nest more than 32 deep");

  memset(text, '\n', sizeof text);
  write_bytes("large.yaml", text, sizeof text);
  assert_refused(document_read(&document, "large.yaml", &error), "larger than the limit of 1MiB");
  write_bytes("large.yaml", text, DOCUMENT_MAX_BYTES);
  assert_ok(document_read(&document, "large.yaml", &error));
  document_free(&document);
}

/* Or whether its end gets a huge page, and with that its RSS, would differ from launch to launch.
 */
static void an_arena_ends_on_a_whole_huge_page_wherever_it_is_mapped(void **state) {
  struct arena arenas[8] = {{0}};
  struct error error;
  for (size_t i = 0; i < COUNT_OF(arenas); i++) {
    arena_alloc(&arenas[i], i * HUGE_PAGE_BYTES + 1, 1);
    assert_ok(arena_map(&arenas[i], true, &error));
    uint64_t skipped_bytes = (uint64_t)(arenas[i].base - (uint8_t *)arenas[i].mapping);
    assert_int_equal((uintptr_t)arenas[i].base % HUGE_PAGE_BYTES, 0);
    assert_true(arenas[i].mapped_bytes - skipped_bytes >= (i + 1) * HUGE_PAGE_BYTES);
  }
  for (size_t i = 0; i < COUNT_OF(arenas); i++)
    arena_unmap(&arenas[i]);
}

static void print_failure(void *prefix, const struct error *failure) {
  fprintf(stderr, "%s%s\n", (const char *)prefix, failure->message);
  _exit((int)failure->code);
}

/* Returns what a child process says when it asks for more memory than its limit allows. */
static const char *message_without_memory(bool has_handler, size_t count, size_t item_bytes) {
  int status = 0;
  pid_t child = fork();
  if (child == 0) {
    if (!freopen("stderr.txt", "w", stderr) || setvbuf(stderr, NULL, _IONBF, 0) != 0 ||
        setrlimit(RLIMIT_AS, &(struct rlimit){GIB, GIB}) != 0)
      _exit(99);
    if (has_handler)
      invariant_set_handler(print_failure, "handled: ");
    free(heap_realloc(NULL, count, item_bytes));
    _exit(0);
  }
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_true(WIFEXITED(status));
  assert_int_equal(WEXITSTATUS(status), CODE_SYSTEM);
  return read_text("stderr.txt", NULL);
}

static void running_out_of_memory_ends_the_process(void **state) {
  free(heap_malloc(0));
  free(heap_realloc(heap_calloc(0, 8), 0, 8));
#ifdef __SANITIZE_ADDRESS__
  skip(); /* the sanitizer ends the process itself */
#endif
  assert_string_equal(message_without_memory(false, 4, GIB), "trainmem: out of memory\n");
  assert_string_equal(message_without_memory(true, 4, GIB), "handled: out of memory\n");
  assert_string_equal(message_without_memory(true, SIZE_MAX / 2 + 2, 2),
                      "handled: out of memory\n");
}

static double exact_sum_of(const double *terms, size_t count) {
  struct exact_sum sum = {0};
  for (size_t i = 0; i < count; i++)
    exact_sum_add(&sum, terms[i]);
  return exact_sum_value(&sum);
}

static void an_exact_sum_loses_nothing_in_any_order(void **state) {
  struct random random = test_random();
  for (int i = 0; i < 1000; i++) {
    double small = ldexp(random_fraction(&random) - 0.5, (int)random_below(&random, 200) - 100);
    double large = ldexp(random_fraction(&random), 128);
    assert_true(exact_sum_of((double[]){large, small, -large}, 3) == small);
    assert_true(exact_sum_of((double[]){small, -large, small, large}, 4) == 2 * small);
  }
  assert_true(exact_sum_of((double[]){0x1p-149, 0}, 2) == 0x1p-149);
  assert_true(exact_sum_of((double[]){1, INFINITY}, 2) == INFINITY);
  assert_true(exact_sum_of((double[]){1, -0x1p160}, 2) == -INFINITY);
  assert_true(isnan(exact_sum_of((double[]){1, NAN}, 2)));
  assert_true(isnan(exact_sum_of((double[]){-INFINITY, INFINITY}, 2)));
}

RUN_TESTS(TEST(running_out_of_memory_ends_the_process),
          TEST(an_exact_sum_loses_nothing_in_any_order), TEST(reads_sizes_as_people_type_them),
          TEST(reads_times_counts_and_rates), TEST(percentiles_are_within_one_percent),
          TEST(intervals_of_means_and_medians_match_the_tables),
          TEST(random_floats_depend_only_on_their_index), TEST(lost_work_is_charged_to_recovery),
          TEST(messages_are_safe_to_print), TEST(reads_aliases_merges_and_pythons_json),
          TEST(reads_a_file_however_it_was_saved), TEST(keeps_the_text_of_values),
          TEST(refuses_what_would_lose_a_value), TEST(refuses_documents_past_the_limits),
          TEST(an_arena_ends_on_a_whole_huge_page_wherever_it_is_mapped))
