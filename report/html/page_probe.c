/* A probe's page. Most of its figures are curves through one of its lists, and are rows of a table.
 */
#include <math.h>

#include "base/numbers.h"
#include "base/text.h"
#include "comm/traffic_patterns.h"
#include "memory/device/gpu_bandwidth.h"
#include "memory/host/bandwidth_kernels.h"
#include "report/html/pages.h"

enum { MOST_POINTS = 1000, MOST_COLUMNS = 8, MOST_CACHES = 6 };

/* A series for each of `names`, at the path NAME + `suffix` in the items of `list`. */
struct curves {
  const char *probe, *name, *title, *caption;
  const char *list, *x_path, *y_column;
  struct axis x, y;
  const char *const *names;
  const char *suffix;
  bool with_caches, with_theory;
};

static const char *const chases[] = {"sequential", "strided", "random", NULL};
static const char *const page_kinds[] = {"small_pages", "huge_pages", NULL};
static const char *const latency[] = {"latency", NULL};
static const char *const cluster_ways[] = {"coalesced_32", "coalesced_128", "strided_32",
                                           "strided_128", NULL};

#define SIZE_AXIS(title)                                                                           \
  { title, QUANTITY_BINARY_BYTES, .log = true, .tight = true }
#define RATE_AXIS(title)                                                                           \
  { title, .quantity = QUANTITY_GBPS }

static const struct curves all_curves[] = {
    {"bandwidth", "probe-bandwidth", "Bandwidth by working set",
     "Sustained, on all ranks together, counting bytes read plus written. Dotted lines are the "
     "sizes of the caches.",
     "points", "bytes", "gbps", SIZE_AXIS("Working set of a rank"), RATE_AXIS("Bandwidth"),
     plain_kind_names, "_gbps", true, true},
    {"bandwidth",
     "probe-scaling",
     "Bandwidth by ranks",
     "Sustained, at the largest size.",
     "scaling",
     "ranks_per_host",
     "gbps",
     {"Ranks on a host", QUANTITY_COUNT, .floating = true},
     RATE_AXIS("Bandwidth"),
     plain_kind_names,
     "_gbps",
     false,
     true},
    {"latency",
     "probe-latency",
     "Latency by working set",
     "The median trial's time for one dependent load. Dotted lines are the sizes of the caches.",
     "points",
     "bytes",
     "ns",
     SIZE_AXIS("Working set"),
     {"Latency (ns)", .log = true},
     chases,
     "_ns",
     true,
     false},
    {"latency",
     "probe-pages",
     "Random access by page size",
     "The gap is what huge pages save in TLB misses.",
     "points",
     "bytes",
     "random_ns",
     SIZE_AXIS("Working set"),
     {"Latency (ns)", .log = true},
     page_kinds,
     ".random_ns",
     true,
     false},
    {"loaded",
     "probe-loaded",
     "Latency under load",
     "One rank chases at random while the others of its host stream. The points are joined in the "
     "order of the load offered.",
     "points",
     "load_gbps",
     "ns",
     RATE_AXIS("Load achieved"),
     {.title = "Latency (ns)"},
     latency,
     "_ns",
     false,
     false},
    {"comm",
     "probe-comm-time",
     "Time by size",
     "Of one round on the slowest rank, in the median trial.",
     "points",
     "bytes",
     "time_us",
     SIZE_AXIS("Size of the array"),
     {"Time (µs)", .log = true},
     exchange_pattern_names,
     ".time_us",
     false,
     false},
    {"comm", "probe-comm-bandwidth", "Bus bandwidth by size", "busbw, as nccl-tests defines it.",
     "points", "bytes", "busbw_gbps", SIZE_AXIS("Size of the array"), RATE_AXIS("Bus bandwidth"),
     exchange_pattern_names, ".busbw_gbps", false, false},
    {"gpu",
     "probe-gpu-cluster",
     "Distributed shared memory",
     "Of the whole GPU, as every block reads the next one's memory.",
     "cluster.points",
     "blocks",
     "gpu_gbps",
     {"Blocks in a cluster", QUANTITY_COUNT, .floating = true},
     RATE_AXIS("Bandwidth"),
     cluster_ways,
     ".gpu_gbps",
     false,
     false}};

/* Figures at the top level of a result, which each host or GPU has too. */
static const struct headline {
  const char *probe;
  struct page_column column;
} headlines[] = {{"bandwidth", {"Read", "read_gbps", QUANTITY_GBPS}},
                 {"bandwidth", {"Sum", "sum_gbps", QUANTITY_GBPS}},
                 {"bandwidth", {"Copy", "copy_gbps", QUANTITY_GBPS}},
                 {"bandwidth", {"Triad", "triad_gbps", QUANTITY_GBPS}},
                 {"bandwidth", {"Update", "update_gbps", QUANTITY_GBPS}},
                 {"latency", {"Sequential (ns)", "sequential_ns", QUANTITY_NUMBER}},
                 {"latency", {"Strided (ns)", "strided_ns", QUANTITY_NUMBER}},
                 {"latency", {"Random (ns)", "random_ns", QUANTITY_NUMBER}},
                 {"loaded", {"Idle latency (ns)", "idle_ns", QUANTITY_NUMBER}},
                 {"loaded", {"Loaded latency (ns)", "loaded_ns", QUANTITY_NUMBER}},
                 {"loaded", {"Load", "load_gbps", QUANTITY_GBPS}},
                 {"comm", {"p2p latency (µs)", "p2p_us", QUANTITY_NUMBER}},
                 {"comm", {"p2p bandwidth", "p2p_gbps", QUANTITY_GBPS}},
                 {"gpu", {"Read", "read_gbps", QUANTITY_GBPS}},
                 {"gpu", {"Copy", "copy_gbps", QUANTITY_GBPS}},
                 {"gpu", {"Read under SEC-DED", "secded_read_gbps", QUANTITY_GBPS}},
                 {"gpu", {"Pinned, to the GPU", "pinned_to_gpu_gbps", QUANTITY_GBPS}}};

static enum basis basis_of(const json_t *result) {
  return json_is_true(json_at(result, "modelled")) ? BASIS_MODELLED : BASIS_MEASURED;
}

static void add_caches(struct chart *chart, const json_t *caches) {
  for (size_t i = 0; i < min_u64(json_array_size(caches), MOST_CACHES); i++) {
    const json_t *cache = json_array_get(caches, i);
    struct chart_series *edge =
        chart_add_series(chart, json_text_at(cache, "name"), STROKE_EDGE, INK_GREY);
    edge->basis = BASIS_COUNTED;
    chart_add(chart, edge, chart_point(json_figure_at(cache, "bytes"), NAN));
  }
}

static void add_theory(struct chart *chart, const json_t *result, enum stroke stroke, double at) {
  double gbps = json_figure_at(result, "theoretical_gbps");
  if (!isfinite(gbps))
    return;
  struct chart_series *series =
      chart_add_series(chart, "theoretical (modelled)", stroke, INK_BLACK);
  series->basis = BASIS_MODELLED;
  chart_add(chart, series, chart_point(at, gbps));
}

static void put_curves(struct web_page *page, const json_t *result, const struct curves *curves) {
  struct chart chart = {.basis = basis_of(result),
                        .x = curves->x,
                        .y = curves->y,
                        .columns = {NULL, curves->x_path, curves->y_column}};
  const json_t *list = json_at(result, curves->list);
  /* The one point of a single rank's scaling would only repeat the headlines. */
  size_t count = json_array_size(list) == 1 && strcmp(curves->list, "scaling") == 0
                     ? 0
                     : min_u64(json_array_size(list), MOST_POINTS);
  chart_describe(&chart, curves->name, curves->title, curves->caption);
  if (curves->with_caches)
    add_caches(&chart, json_at(result, "caches"));
  for (int name = 0; curves->names[name]; name++) {
    struct chart_series *series =
        chart_add_series(&chart, curves->names[name], STROKE_MARKERS, (enum ink)name);
    char path[64];
    text_format(path, sizeof path, "%s%s", curves->names[name], curves->suffix);
    for (size_t i = 0; i < count; i++)
      chart_add(&chart, series,
                chart_point(json_figure_at(json_array_get(list, i), curves->x_path),
                            json_figure_at(json_array_get(list, i), path)));
  }
  if (curves->with_theory)
    add_theory(&chart, result, STROKE_LEVEL, NAN);
  page_chart(page, &chart);
}

static void put_gpu_rates(struct web_page *page, const json_t *result) {
  struct chart chart = {.basis = BASIS_MEASURED,
                        .in_rows = true,
                        .y = RATE_AXIS("Bandwidth"),
                        .columns = {NULL, "kernel", "gbps"}};
  chart_describe(&chart, "probe-gpu", "Rates of the GPU that reads the slowest",
                 "Data read plus written, without check bits. A transfer counts once.");
  struct chart_series *series = chart_add_series(&chart, "median trial", STROKE_BAR, INK_BLUE);
  for (enum gpu_rate rate = 0; rate < RATE_COUNT; rate++) {
    char key[48];
    text_format(key, sizeof key, "%s_gbps", gpu_rate_names[rate]);
    double gbps = json_figure_at(result, key);
    double row =
        chart_add_row(&chart, gpu_rate_names[rate], quantity_show(gbps, QUANTITY_GBPS).text);
    chart_add(&chart, series, chart_point(row, gbps));
  }
  struct shown peak = quantity_show(json_figure_at(result, "theoretical_gbps"), QUANTITY_GBPS);
  add_theory(&chart, result, STROKE_BAR, chart_add_row(&chart, "theoretical", peak.text));
  page_chart(page, &chart);
}

static const json_t *slowest_host(const json_t *result) {
  const json_t *hosts = json_at(result, "hosts");
  for (size_t i = 0; i < json_array_size(hosts); i++)
    if (strcmp(json_text_at(json_array_get(hosts, i), "name"),
               json_text_at(result, "slowest_host")) == 0)
      return json_array_get(hosts, i);
  return NULL;
}

/* Fills in `columns` as it goes. */
static void put_headlines(struct web_page *page, const json_t *result,
                          struct page_column *columns) {
  for (size_t i = 0; i < COUNT_OF(headlines); i++) {
    const struct page_column *column = &headlines[i].column;
    if (strcmp(headlines[i].probe, json_text_at(result, "probe")) != 0)
      continue;
    bool of_all = json_at(result, column->path) != NULL;
    double value = json_figure_at(of_all ? result : slowest_host(result), column->path);
    double share = value / json_figure_at(result, "theoretical_gbps");
    char remark[96] = "";
    if (isfinite(share) && !strstr(column->path, "pinned"))
      text_format(remark, sizeof remark, "%s of theoretical",
                  quantity_show(share, QUANTITY_SHARE).text);
    page_figure_tile(page, column->title, value, column->quantity, basis_of(result),
                     of_all || json_array_size(json_at(result, "hosts")) < 2 ? remark
                                                                             : "the slowest host");
    *columns++ = *column;
  }
}

static void put_verdict(struct web_page *page, const json_t *result) {
  char title[64];
  char text[512];
  const char *gpu = json_text_at(result, "gpu.name");
  text_format(title, sizeof title, "probe %s", json_text_at(result, "probe"));
  text_format(text, sizeof text, "All timed work was verified. On %.200s; ranks: %s; hosts: %s.",
              gpu[0] ? gpu : json_text_at(result, "machine.cpu"),
              quantity_show(json_figure_at(result, "machine.ranks"), QUANTITY_COUNT).text,
              quantity_show(json_figure_at(result, "machine.hosts"), QUANTITY_COUNT).text);
  if (json_count_at(result, "machine.hosts") > 1 && json_text_at(result, "slowest_host")[0])
    text_append(text, sizeof text, " The slowest is %s.", json_text_at(result, "slowest_host"));
  page_verdict(page, TONE_GOOD, title, text);
  if (basis_of(result) == BASIS_MODELLED)
    page_notice(page, TONE_DOUBTFUL, "Modelled",
                "the link is imposed, and the real transport's measured time comes on top");
  page_put_troubles(page, result);
}

bool page_of_probe(struct web_page *page, const json_t *result, struct error *error) {
  const char *probe = json_text_at(result, "probe");
  bool gpu = strcmp(probe, "gpu") == 0;
  struct page_column columns[MOST_COLUMNS + 2] = {
      {"Host", gpu ? "gpu.host" : "name", QUANTITY_TEXT}, {"GPU", "gpu.index", QUANTITY_TEXT}};
  put_verdict(page, result);
  put_headlines(page, result, columns + 2);
  if (!columns[2].title)
    return fail_input(error, "it names no probe that this version knows");
  if (gpu)
    put_gpu_rates(page, result);
  for (size_t i = 0; i < COUNT_OF(all_curves); i++)
    if (strcmp(all_curves[i].probe, probe) == 0)
      put_curves(page, result, &all_curves[i]);
  const json_t *members = json_at(result, gpu ? "gpus" : "hosts");
  page_table(page, gpu ? "GPUs" : "Hosts", json_array_size(members) <= CHART_ROWS, columns,
             members);
  page_facts(page, "The GPU's own error counts", json_at(result, "ecc"));
  page_facts(page, "Its remapped rows", json_at(result, "remapped_rows"));
  page_facts(page, "Clusters, and cycles for a load by each block from each",
             json_at(result, "cluster"));
  page_put_setting(page, result);
  return true;
}
