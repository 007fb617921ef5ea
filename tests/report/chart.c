/* Downsampling, axes and the drawing of charts, and the escaping of text in every format. */
#include "report/html/chart.h"
#include "report/export/campaign_trials.h"
#include "report/export/csv.h"
#include "report/export/prometheus.h"
#include "report/html/escape.h"
#include "tests/support/pages.h"

static void a_short_series_is_kept_whole_and_in_order(void **state) {
  struct downsample downsample = {0};
  for (int i = DOWNSAMPLE_BINS; i > 0; i--)
    downsample_add(&downsample, i, i, 2 * i);
  downsample_add(&downsample, 3, 3, NAN);
  downsample_add(&downsample, 3, INFINITY, 1);
  assert_int_equal(downsample.count, DOWNSAMPLE_BINS);
  for (int i = 0; i < DOWNSAMPLE_BINS; i++)
    assert_true(downsample.bins[i].to == i + 1 && downsample.bins[i].sum == 2 * (i + 1));
}

static void downsample_keeps_every_dip_and_peak_and_the_area(void **state) {
  enum { SAMPLES = 200000, APART = 5000 };
  struct downsample downsample = {0};
  double area = 0;
  int dips = 0;
  int peaks = 0;
  for (int i = 0; i < SAMPLES; i++) {
    int at = (int)((int64_t)i * 7919 % SAMPLES);
    double y = at % APART == 17 ? 1 : at % APART == 2517 ? 50 : 10;
    downsample_add(&downsample, at * 0.25, (at + 1) * 0.25, y);
    area += 0.25 * y;
  }
  assert_in_range(downsample.count, DOWNSAMPLE_BINS / 2 - 1, DOWNSAMPLE_BINS);
  for (size_t i = 0; i < downsample.count; i++) {
    const struct downsample_bin *bin = &downsample.bins[i];
    assert_true(bin->from == (i ? bin[-1].to : 0));
    dips += bin->low == 1;
    peaks += bin->high == 50;
    area -= bin->sum;
  }
  assert_int_equal(dips, SAMPLES / APART);
  assert_int_equal(peaks, SAMPLES / APART);
  assert_near(area, 0, 1e-6);
}

static void assert_ticks(struct axis axis, double low, double high, const char *expected) {
  char text[512];
  axis.title = "T";
  struct scale scale = scale_fit(&axis, low, high, 5);
  text_format(text, sizeof text, "%s:", scale.title);
  for (int i = 0; i < scale.count; i++)
    text_append(text, sizeof text, "%s %s", i ? ";" : "", scale.ticks[i].label.text);
  assert_string_equal(text, expected);
}

static void ticks_are_round_and_in_a_fitting_unit(void **state) {
  assert_ticks((struct axis){.quantity = QUANTITY_GBPS}, 3, 37, "T (GB/s): 0; 10; 20; 30; 40");
  assert_ticks((struct axis){.omits_zero = true}, 5.51, 5.58, "T: 5.50; 5.52; 5.54; 5.56; 5.58");
  assert_ticks((struct axis){.quantity = QUANTITY_COUNT}, 0, 2, "T: 0; 1; 2");
  assert_ticks((struct axis){.quantity = QUANTITY_COUNT}, 0, 1.4e6, "T: 0; 0.5M; 1M; 1.5M");
  assert_ticks((struct axis){.quantity = QUANTITY_SHARE}, 0, 1, "T (%): 0; 20; 40; 60; 80; 100");
  assert_ticks((struct axis){.quantity = QUANTITY_SECONDS, .tight = true}, 0, 72 * 3600,
               "T (h): 0; 20; 40; 60");
  assert_ticks((struct axis){.quantity = QUANTITY_SECONDS, .log = true}, 2e-5, 0.05,
               "T, log scale: 10 µs; 100 µs; 1 ms; 10 ms; 100 ms");
  assert_ticks((struct axis){.log = true}, 3, 40, "T, log scale: 2; 5; 10; 20; 50");
  assert_ticks((struct axis){.quantity = QUANTITY_BINARY_BYTES, .log = true}, 4096, 1 << 20,
               "T, log scale: 4 KiB; 16 KiB; 64 KiB; 256 KiB; 1 MiB");
}

static void any_range_is_covered_by_distinct_ticks(void **state) {
  struct random random = test_random();
  for (int round = 0; round < test_rounds(5000); round++) {
    struct axis axis = {"T", (enum quantity)random_below(&random, QUANTITY_TEXT),
                        random_below(&random, 2), random_below(&random, 2), false};
    double low = pow(10, 40 * random_fraction(&random) - 20);
    double high = low * (1 + (round % 8 ? pow(10, 20 * random_fraction(&random) - 12) : 0));
    struct scale scale = scale_fit(&axis, low, high, 6);
    check(scale.count >= 1 && scale_share(&scale, low) > -1e-3 && scale_share(&scale, high) < 1.001,
          "%.17g to %.17g is not covered", low, high);
    for (int i = 1; i < scale.count; i++)
      check(scale.ticks[i].at > scale.ticks[i - 1].at &&
                strcmp(scale.ticks[i].label.text, scale.ticks[i - 1].label.text) != 0,
            "%.17g to %.17g has %s twice", low, high, scale.ticks[i].label.text);
  }
}

static void assert_put(void (*put)(FILE *, const char *), const char *text, const char *expected) {
  char written[256] = "";
  FILE *out = fmemopen(written, sizeof written, "w");
  check(out, "no stream");
  put(out, text);
  fclose(out);
  assert_string_equal(written, expected);
}

static void text_stays_text_in_html_and_csv(void **state) {
  assert_put(escape_put_text, "<a b=\"c\">&'é", "&lt;a b=&quot;c&quot;&gt;&amp;&#39;é");
  assert_put(escape_put_text, "a\nb\x01\xff\xef\xbf\xbfz", "a b???z");
  assert_put(csv_put_text, "node-1", "node-1");
  assert_put(csv_put_text, "a,\"b\"\n", "\"a,\"\"b\"\"\n\"");
  assert_put(csv_put_text, "=1+1", "'=1+1");
  assert_put(csv_put_text, " @SUM(1,2)", "\"' @SUM(1,2)\"");
  assert_put(csv_put_text, "-1+2", "'-1+2");
  assert_put(csv_put_text, "-1.5e-3", "-1.5e-3");
}

static void text_stays_text_in_metrics_and_a_campaigns_tables(void **state) {
  struct error error;
  struct trials trials = {0};
  json_t *result = keep(json_pack("{s[{ss sf}]}", "hosts", "name", "a\"} 1\nb\\", "gbps", 2.0));
  assert_ok(folder_make("x\"y", &error));
  assert_ok(prometheus_publish("x\"y", result, true, &error));
  assert_contains(read_text("x\"y/metrics.prom", NULL),
                  "/x\\\"y\",host=\"a\\\"} 1\\nb\\\\\"} 2000000000\n");
  write_text("trials.jsonl", "{\"trial\":1,\"kind\":\"=a,b\",\"outcome\":\"silent\"}\n");
  trials_add(&trials, json_array_get(read_json_lines("trials.jsonl"), 0));
  trials_describe(&trials, false, result);
  trials_free(&trials);
  assert_ok(trials_write_tables(".", result, &error));
  assert_contains(read_text("trials.csv", NULL), "\n1,\"'=a,b\",,");
  assert_contains(read_text("outcomes.csv", NULL), "\nkind,\"'=a,b\",outcome,silent,1,1,");
}

static const char *drawn(const struct chart *chart) {
  FILE *out = fopen("chart.svg", "we");
  check(out, "cannot open chart.svg");
  chart_put_svg(out, chart, CHART_NARROW);
  check(fclose(out) == 0, "cannot draw");
  const char *svg = read_text("chart.svg", NULL);
  assert_well_formed(svg);
  return svg;
}

static void a_line_breaks_at_what_is_unavailable(void **state) {
  struct chart chart = {.x = {.title = "x"}, .y = {.title = "y"}};
  struct chart_series *series = chart_add_series(&chart, "s", STYLE_LINE, COLOUR_BLUE);
  char commands[16] = "";
  for (int i = 0; i < 5; i++)
    chart_add(series, chart_point(i, i == 2 ? NAN : 1));
  const char *line = strstr(drawn(&chart), "stroke-linecap");
  chart_free(&chart);
  for (; line && *line != '>'; line++)
    if (*line == 'M' || *line == 'L')
      text_append(commands, sizeof commands, "%c", *line);
  assert_string_equal(commands, "MLML");
}

static void a_long_label_loses_its_middle(void **state) {
  struct chart chart = {.y = {.title = "y"}};
  double row = chart_add_row(&chart, "first-éééééééééééééééééééééééééééééééééééééééé-last", "");
  chart_add(chart_add_series(&chart, "s", STYLE_BAR, COLOUR_BLUE), chart_point(row, 1));
  const char *svg = drawn(&chart);
  chart_free(&chart);
  assert_contains(svg, "</title>first-é");
  assert_contains(svg, "é…é");
  assert_contains(svg, "é-last</text>");
}

static void long_host_names_lose_the_domain_that_they_share(void **state) {
  struct chart chart = {.y = {.title = "y"}};
  chart_add_row(&chart, "gpu-node-0339.cluster.example.org", "");
  chart_add_row(&chart, "gpu-node-0340.cluster.example.org", "");
  assert_contains(drawn(&chart), ">gpu-node-0340…</text>");
}

RUN_TESTS(TEST(a_short_series_is_kept_whole_and_in_order),
          TEST(downsample_keeps_every_dip_and_peak_and_the_area),
          TEST(ticks_are_round_and_in_a_fitting_unit), TEST(any_range_is_covered_by_distinct_ticks),
          TEST(text_stays_text_in_html_and_csv),
          TEST(text_stays_text_in_metrics_and_a_campaigns_tables),
          TEST(a_line_breaks_at_what_is_unavailable), TEST(a_long_label_loses_its_middle),
          TEST(long_host_names_lose_the_domain_that_they_share))
