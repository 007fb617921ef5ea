/* The summaries of the probes: the machine, what was measured, and tables of the measurements. */
#include <inttypes.h>
#include <math.h>

#include "base/numbers.h"
#include "comm/traffic_patterns.h"
#include "memory/device/gpu_bandwidth.h"
#include "memory/host/bandwidth_kernels.h"
#include "report/text/summary_parts.h"
#include "report/text/table.h"

enum { MOST_COLUMNS = 12 };

/* A column has a heading of two lines. `path` leads to its figure in each row's JSON. */
struct column {
  const char *group, *title;
  struct phrase path;
};

struct columns {
  int count;
  struct column list[MOST_COLUMNS];
};

/* The column's path is `prefix` followed by `suffix`. */
static void add_column(struct columns *columns, const char *group, const char *title,
                       const char *prefix, const char *suffix) {
  columns->list[columns->count++] =
      (struct column){group, title, phrase_format("%s%s", prefix, suffix)};
}

/* Shows about three significant digits. */
static struct phrase format_cell(double value) {
  double size = fabs(value);
  if (isnan(value))
    return phrase_format("-");
  if (value > 0 && value < 0.001)
    return phrase_format("%.1e", value);
  if (size >= 10)
    return phrase_format("%.*f", size >= 1000 ? 0 : 1, value);
  return phrase_format("%.*f", size >= 0.1 || size == 0 ? 2 : 3, value);
}

/* Each row starts with the cells of the template `label`, under the headings in `corner`. */
static void show_table(FILE *out, const char *corner, const char *label,
                       const struct columns *columns, const json_t *rows) {
  struct table table = {NULL};
  table_add_row(&table, NULL, strchr(corner, '\t') ? "\t" : "");
  for (int i = 0; i < columns->count; i++)
    table_add_cell(&table, columns->list[i].group);
  table_add_row(&table, NULL, corner);
  for (int i = 0; i < columns->count; i++)
    table_add_cell(&table, columns->list[i].title);
  for (size_t number = 0; number < json_array_size(rows); number++) {
    const json_t *row = json_array_get(rows, number);
    table_add_row(&table, row, label);
    for (int i = 0; i < columns->count; i++)
      table_add_cell(&table, format_cell(json_figure_at(row, columns->list[i].path.text)).text);
  }
  fputc('\n', out);
  table_print(&table, out, 0);
}

static bool has_many_hosts(const json_t *result) {
  return json_count_at(result, "machine.hosts") > 1;
}

static void show_machine(FILE *out, const json_t *result) {
  const json_t *machine = json_at(result, "machine");
  struct phrase text = phrase_from_json(result, "{probe}, ");
  phrase_append_json(&text, machine, "with {ranks} rank{ranks:s} on {hosts} host{hosts:s} ({cpu})");
  phrase_append(&text, ", %s to cores",
                json_is_true(json_at(machine, "bound")) ? "pinned" : "not pinned");
  summary_row(out, "probe", text.text);

  struct phrase caches = {""};
  for (size_t i = 0; i < json_array_size(json_at(result, "caches")); i++) {
    const json_t *cache = json_array_get(json_at(result, "caches"), i);
    phrase_append_item(&caches, "%s",
                       phrase_from_json(cache, "{name} {bytes:binary} (x{instances})").text);
  }
  summary_row(out, "caches", caches.text[0] ? caches.text : "not known");
  summary_json_row(out, "huge pages", result,
                   json_is_number(json_at(result, "huge_page_share"))
                       ? "{huge_page_share:.0%} of the memory that requested them"
                       : "not used");
}

static void show_warnings(FILE *out, const json_t *result) {
  if (json_array_size(json_at(result, "warnings")) > 0)
    fputc('\n', out);
  summary_show_warnings(out, result);
}

static void show_hosts_and_warnings(FILE *out, const struct columns *columns,
                                    const json_t *result) {
  if (has_many_hosts(result)) {
    show_table(out, "host", "{name}", columns, json_at(result, "hosts"));
    fputc('\n', out);
    summary_row(out, "slowest", json_text_at(result, "slowest_host"));
  }
  show_warnings(out, result);
}

static void show_kernel(FILE *out, const json_t *result, const struct column *column) {
  double share = json_figure_at(json_at(result, "theoretical_share"), column->group);
  uint64_t saturation = json_count_at(json_at(result, "saturation_ranks"), column->group);
  struct phrase text = phrase_format("%.1f GB/s", json_figure_at(result, column->path.text));
  if (!isnan(share))
    phrase_append(&text, ", %.0f%% of the theoretical %.1f GB/s", 100 * share,
                  json_figure_at(result, "theoretical_gbps"));
  if (saturation > 0)
    phrase_append(&text, "; saturates at %" PRIu64 " rank%s per host", saturation,
                  saturation == 1 ? "" : "s");
  else if (json_count_at(result, "ranks_per_host") > 1)
    phrase_append(&text, "; still rising with more ranks");
  summary_row(out, column->group, text.text);
}

void probes_show_bandwidth(FILE *out, const json_t *result) {
  struct columns columns = {0};
  for (const char *const *name = plain_kind_names; *name; name++) {
    if (isnan(json_figure_at(result, phrase_format("%s_gbps", *name).text)))
      continue;
    add_column(&columns, *name, "mean", *name, "_gbps");
    add_column(&columns, *name, "best", *name, "_best_gbps");
  }
  show_machine(out, result);
  summary_json_row(out, "figures", result,
                   "GB/s, summed over all ranks, with {machine.isa} kernels. {convention}");
  show_table(out, "size/rank\tfits in", "{bytes:binary}\t{fits_in}", &columns,
             json_at(result, "points"));
  if (json_array_size(json_at(result, "scaling")) > 1)
    show_table(out, "ranks/host\tfits in", "{ranks_per_host}\t{fits_in}", &columns,
               json_at(result, "scaling"));
  fputc('\n', out);
  for (int i = 0; i < columns.count; i += 2)
    show_kernel(out, result, &columns.list[i]);
  show_hosts_and_warnings(out, &columns, result);
}

void probes_show_latency(FILE *out, const json_t *result) {
  static const char *const pages[][2] = {{"base page", "small_pages"}, {"huge page", "huge_pages"}};
  struct columns columns = {0};
  for (size_t i = 0; i < COUNT_OF(pages); i++) {
    add_column(&columns, pages[i][0], "sequential", pages[i][1], ".sequential_ns");
    add_column(&columns, pages[i][0], "strided", pages[i][1], ".strided_ns");
    add_column(&columns, pages[i][0], "random", pages[i][1], ".random_ns");
  }
  add_column(&columns, "TLB", "cost", "tlb_ns", "");
  struct phrase method = phrase_format("Nanoseconds per load in a pointer chase%s. ",
                                       has_many_hosts(result) ? ", on the slowest host" : "");
  phrase_append_json(&method, result,
                     "The stride is {settings.stride}. The TLB cost is the random latency with "
                     "base pages minus that with huge pages.");
  show_machine(out, result);
  summary_row(out, "figures", method.text);
  show_table(out, "size\tfits in", "{bytes:binary}\t{fits_in}", &columns,
             json_at(result, "points"));
  show_hosts_and_warnings(out, &columns, result);
}

void probes_show_loaded(FILE *out, const json_t *result) {
  struct table table = {NULL};
  table_add_row(&table, NULL, "target load (GB/s)\tachieved load (GB/s)\tlatency (ns)");
  for (size_t i = 0; i < json_array_size(json_at(result, "points")); i++) {
    const json_t *point = json_array_get(json_at(result, "points"), i);
    table_add_row(&table, point,
                  json_is_number(json_at(point, "offered_gbps")) ? "{offered_gbps:.2f}"
                                                                 : "unpaced");
    table_add_cell(&table, format_cell(json_figure_at(point, "load_gbps")).text);
    table_add_cell(&table, format_cell(json_figure_at(point, "latency_ns")).text);
  }
  struct phrase method = phrase_from_json(
      result, "One rank runs a random pointer chase over {bytes:binary}, while the other ranks on "
              "its host each run the {settings.kernel} kernel over as much.");
  if (has_many_hosts(result))
    phrase_append(&method, " The table is of the slowest host.");
  show_machine(out, result);
  summary_row(out, "figures", method.text);
  fputc('\n', out);
  table_print(&table, out, 0);

  struct columns hosts = {0};
  add_column(&hosts, "load", "GB/s", "load_gbps", "");
  add_column(&hosts, "idle", "ns", "idle_ns", "");
  add_column(&hosts, "loaded", "ns", "loaded_ns", "");
  show_hosts_and_warnings(out, &hosts, result);
}

static void show_patterns(FILE *out, const json_t *result, int first, int last) {
  struct columns columns = {0};
  for (int pattern = first; pattern <= last; pattern++) {
    const char *name = exchange_pattern_names[pattern];
    add_column(&columns, name, "us", name, ".time_us");
    add_column(&columns, name, "algbw", name, ".algbw_gbps");
    add_column(&columns, name, "busbw", name, ".busbw_gbps");
  }
  show_table(out, "size", "{bytes:binary}", &columns, json_at(result, "points"));
}

void probes_show_comm(FILE *out, const json_t *result) {
  struct columns hosts = {0};
  add_column(&hosts, "p2p with rank 0", "us", "p2p_us", "");
  add_column(&hosts, "p2p with rank 0", "GB/s", "p2p_gbps", "");
  show_machine(out, result);
  summary_json_row(
      out, "figures", result,
      "Time in microseconds on the slowest rank; algbw and busbw in GB/s, as nccl-tests "
      "defines them. p2p is half a round trip between ranks 0 and {peer}. Push and pull "
      "are to and from the parameter server.");
  if (json_is_true(json_at(result, "modelled")))
    summary_row(out, "", "The link is modelled, and the real transport's time is added to it.");
  show_patterns(out, result, EXCHANGE_P2P, EXCHANGE_PULL);
  show_patterns(out, result, EXCHANGE_ALLREDUCE, EXCHANGE_MPI_ALLREDUCE);
  show_hosts_and_warnings(out, &hosts, result);
}

static void show_clusters(FILE *out, const json_t *cluster) {
  static const char *const accesses[][2] = {{"coalesced_32", "coalesced_128"},
                                            {"strided_32", "strided_128"}};
  const json_t *cycles = json_at(cluster, "latency_cycles");
  fputc('\n', out);
  summary_row(
      out, "clusters",
      "Cycles per load from distributed shared memory: each row is a reading block, and each "
      "column the block that is read. Then GB/s, as every block reads from the next.");
  fputc('\n', out);
  for (size_t reader = 0; reader < json_array_size(cycles); reader++) {
    for (size_t holder = 0; holder < json_array_size(cycles); holder++)
      fprintf(out, "%5.0f",
              json_number_value(json_array_get(json_array_get(cycles, reader), holder)));
    fputc('\n', out);
  }
  for (size_t i = 0; i < COUNT_OF(accesses); i++) {
    struct columns columns = {0};
    for (size_t width = 0; width < COUNT_OF(accesses[i]); width++) {
      add_column(&columns, accesses[i][width], "per SM", accesses[i][width], ".sm_gbps");
      add_column(&columns, accesses[i][width], "whole GPU", accesses[i][width], ".gpu_gbps");
    }
    show_table(out, "blocks\tSMs used", "{blocks}\t{multiprocessors}", &columns,
               json_at(cluster, "points"));
  }
}

static void show_gpu_rates(FILE *out, const json_t *result) {
  struct table table = {NULL};
  table_add_row(&table, NULL, "kernel\tGB/s\tfraction of peak");
  for (enum gpu_rate rate = 0; rate < RATE_COUNT; rate++) {
    double gbps = json_figure_at(result, phrase_format("%s_gbps", gpu_rate_names[rate]).text);
    table_add_row(&table, NULL, gpu_rate_names[rate]);
    table_add_cell(&table, format_cell(gbps).text);
    if (rate < RATE_PINNED_TO_GPU)
      table_add_cell(&table, format_cell(gbps / json_figure_at(result, "theoretical_gbps")).text);
  }
  fputc('\n', out);
  table_print(&table, out, 1);
}

static void show_gpu_health(FILE *out, const json_t *result) {
  if (json_is_integer(json_at(result, "ecc.corrected")))
    summary_json_row(out, "ECC", result,
                     "{ecc.corrected} corrected and {ecc.uncorrected} uncorrected errors since the "
                     "driver was loaded");
  else
    summary_row(out, "ECC", json_is_false(json_at(result, "ecc.on")) ? "off" : "not known");
  if (json_is_integer(json_at(result, "remapped_rows.corrected")))
    summary_json_row(out, "row remaps", json_at(result, "remapped_rows"),
                     "{corrected} for corrected errors and {uncorrected} for uncorrected errors");
}

void probes_show_gpu(FILE *out, const json_t *result) {
  bool has_many = json_array_size(json_at(result, "gpus")) > 1;
  summary_json_row(out, "probe", result,
                   "gpu, on {gpu.host}:{gpu.index} ({gpu.name}), over {bytes:binary}");
  if (has_many)
    summary_row(out, "", "This is the GPU with the lowest read bandwidth.");
  show_gpu_health(out, result);
  summary_row(out, "figures",
              "Bytes read plus bytes written, without ECC check bits; a host transfer counts once. "
              "The peak is theoretical.");
  show_gpu_rates(out, result);
  if (json_is_object(json_at(result, "cluster")))
    show_clusters(out, json_at(result, "cluster"));
  struct columns columns = {0};
  add_column(&columns, "read", "GB/s", "read_gbps", "");
  add_column(&columns, "copy", "GB/s", "copy_gbps", "");
  add_column(&columns, "host to GPU", "GB/s", "pinned_to_gpu_gbps", "");
  add_column(&columns, "GPU to host", "GB/s", "pinned_from_gpu_gbps", "");
  if (has_many)
    show_table(out, "GPU", "{gpu.host}:{gpu.index}", &columns, json_at(result, "gpus"));
  show_warnings(out, result);
}
