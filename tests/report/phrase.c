/* Templates that are filled from JSON, and the terminal table that is built on them. */
#include "report/text/phrase.h"
#include "report/text/table.h"
#include "tests/support/support.h"

static const json_t *sample(void) {
  return keep(json_pack("{si si si sf sf sn sb ss s{si}}", "none", 0, "one", 1, "many", 1048576,
                        "zero", 0.0, "share", 0.125, "null", "off", false, "text", "{one}]\033",
                        "inner", "two", 2));
}

static void assert_filled(const char *template, const char *expected) {
  assert_string_equal(phrase_from_json(sample(), template).text, expected);
}

static void placeholders_follow_their_style(void **state) {
  assert_filled("{many} {many:count} {many:size} {many:binary}", "1048576 1,048,576 1.05 MB 1 MiB");
  assert_filled("{share:time} {share:.3f} {share:.1%} {share:+.1%}", "125 ms 0.125 12.5% +12.5%");
  assert_filled("{one} step{one:s}, {inner.two} rank{inner.two:s}", "1 step, 2 ranks");
  assert_filled("{null} {missing:time} {text:count}", "n/a n/a n/a");
}

static void text_from_the_json_is_printable_and_is_never_a_template(void **state) {
  assert_filled("[{text}|no]", "{one}]?");
}

static void an_optional_part_depends_on_its_first_placeholder(void **state) {
  assert_filled("a[{none}][{null}][{off:if}x][{missing}]b", "ab");
  assert_filled("[{zero:.1f} {none}]", "0.0 0");
  assert_filled("[{none}|[{one:if}inner|other]] [[{none} ]{one}]", "inner 1");
  assert_filled("[{one=1}yes|no] [{inner.two=1}yes|no] [{null=n/a}unset]", "yes no unset");
}

static void a_table_aligns_its_columns_and_ends_no_line_in_spaces(void **state) {
  char written[128] = "";
  struct table table = {NULL};
  table_add_row(&table, NULL, "name");
  table_add_row(&table, sample(), "é");
  table_add_cell(&table, "count", "1");
  table_add_row(&table, sample(), "{many}\t");
  FILE *out = fmemopen(written, sizeof written, "w");
  check(out, "no stream");
  table_print(&table, out, 1);
  fclose(out);
  assert_string_equal(written, "  name     count\n  é            1\n  1048576\n");
}

RUN_TESTS(TEST(placeholders_follow_their_style),
          TEST(text_from_the_json_is_printable_and_is_never_a_template),
          TEST(an_optional_part_depends_on_its_first_placeholder),
          TEST(a_table_aligns_its_columns_and_ends_no_line_in_spaces))
