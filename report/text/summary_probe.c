#include "report/text/summary_probe.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "comm/traffic_patterns.h"
#include "memory/device/gpu_bandwidth.h"
#include "memory/host/bandwidth_kernels.h"
#include "report/text/summary.h"

enum { LABEL_COLUMNS = 18, CELL_COLUMNS = 8, INDENT = 10, MOST_COLUMNS = 12 };

/* A column of figures. `group` stands over it and those after it that have none. */
struct column {
  const char *group, *title;
  char path[40];
};

struct probe_table {
  const char *corner;
  void (*label)(char *out, size_t size, const json_t *row);
  int count;
  struct column columns[MOST_COLUMNS];
};

PRINTF_LIKE(4)
static void add_column(struct probe_table *table, const char *group, const char *title,
                       const char *format, ...) {
  struct column *column = &table->columns[table->count++];
  va_list args;
  *column = (struct column){group, title, ""};
  va_start(args, format);
  vsnprintf(column->path, sizeof column->path, format, args);
  va_end(args);
}

/* In powers of two, as caches are. */
static struct shown show_binary(uint64_t bytes) {
  static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  struct shown shown;
  double value = (double)bytes;
  size_t unit = 0;
  for (; value >= 1000; unit++)
    value /= 1024;
  text_format(shown.text, sizeof shown.text, "%.3g %s", value, names[unit]);
  return shown;
}

static void show_cell(FILE *out, double value) {
  double size = fabs(value);
  int decimals = size >= 1000 ? 0 : size >= 10 ? 1 : size >= 0.1 || size == 0 ? 2 : 3;
  if (isnan(value))
    fprintf(out, " %*s", CELL_COLUMNS - 1, "-");
  else if (value > 0 && value < 0.001)
    fprintf(out, " %*.1e", CELL_COLUMNS - 1, value);
  else
    fprintf(out, " %*.*f", CELL_COLUMNS - 1, decimals, value);
}

static void show_heading(FILE *out, const struct probe_table *table) {
  int written = 0;
  fputc('\n', out);
  for (int i = 0; i < table->count; i++)
    if (table->columns[i].group)
      written += fprintf(out, "%*s%s", LABEL_COLUMNS + i * CELL_COLUMNS + 2 - written, "",
                         table->columns[i].group);
  fprintf(out, "%s%-*s", written ? "\n" : "", LABEL_COLUMNS, table->corner);
  for (int i = 0; i < table->count; i++)
    fprintf(out, "%*s", CELL_COLUMNS, table->columns[i].title);
  fputc('\n', out);
}

static void show_table(FILE *out, const struct probe_table *table, const json_t *rows) {
  show_heading(out, table);
  for (size_t i = 0; i < json_array_size(rows); i++) {
    const json_t *row = json_array_get(rows, i);
    char label[96];
    table->label(label, sizeof label, row);
    fprintf(out, "%-*s", LABEL_COLUMNS, label);
    for (int column = 0; column < table->count; column++)
      show_cell(out, json_figure_at(row, table->columns[column].path));
    fputc('\n', out);
  }
}

static void label_size(char *out, size_t size, const json_t *row) {
  text_format(out, size, "%9s  %s", show_binary(json_count_at(row, "bytes")).text,
              json_text_at(row, "fits_in"));
}

static void label_ranks(char *out, size_t size, const json_t *row) {
  text_format(out, size, "%9" PRIu64 "  %s", json_count_at(row, "ranks_per_host"),
              json_text_at(row, "fits_in"));
}

static void label_host(char *out, size_t size, const json_t *row) {
  text_format(out, size, "%s", json_text_at(row, "name"));
}

static void label_offer(char *out, size_t size, const json_t *row) {
  double gbps = json_figure_at(row, "offered_gbps");
  if (gbps > 0)
    text_format(out, size, "%9.2f GB/s", gbps);
  else
    text_format(out, size, "%9s", isnan(gbps) ? "unpaced" : "none");
}

PRINTF_LIKE(3) static void show_line(FILE *out, const char *label, const char *format, ...) {
  char text[1024];
  va_list args;
  va_start(args, format);
  vsnprintf(text, sizeof text, format, args);
  va_end(args);
  fprintf(out, "%-*s", INDENT, label);
  summary_fold(out, INDENT, text);
}

static void show_machine(FILE *out, const json_t *result) {
  const json_t *caches = json_at(result, "caches");
  uint64_t ranks = json_count_at(result, "machine.ranks");
  uint64_t hosts = json_count_at(result, "machine.hosts");
  double huge_share = json_figure_at(result, "huge_page_share");
  char text[256] = "";
  show_line(out, "probe", "%s, on %" PRIu64 " %s rank%s and %" PRIu64 " host%s: %s",
            json_text_at(result, "probe"), ranks,
            json_is_true(json_at(result, "machine.bound")) ? "bound" : "unbound",
            ranks == 1 ? "" : "s", hosts, hosts == 1 ? "" : "s",
            json_text_at(result, "machine.cpu"));
  for (size_t i = 0; i < json_array_size(caches); i++) {
    const json_t *cache = json_array_get(caches, i);
    text_append(text, sizeof text, "%s%s %s (x%" PRIu64 ")", i ? ", " : "",
                json_text_at(cache, "name"), show_binary(json_count_at(cache, "bytes")).text,
                json_count_at(cache, "instances"));
  }
  show_line(out, "caches", "%s", text[0] ? text : "not known");
  if (isnan(huge_share))
    show_line(out, "pages", "small");
  else
    show_line(out, "pages", "%.0f%% huge, where those were asked for", 100 * huge_share);
}

static void show_warnings(FILE *out, const json_t *result) {
  const json_t *warnings = json_at(result, "warnings");
  if (json_array_size(warnings) > 0)
    fputc('\n', out);
  for (size_t i = 0; i < json_array_size(warnings); i++)
    show_line(out, "warning", "%s", json_string_value(json_array_get(warnings, i)));
}

/* `table` has the columns of a host's figures. */
static void show_ending(FILE *out, struct probe_table *table, const json_t *result) {
  if (json_count_at(result, "machine.hosts") > 1) {
    table->corner = "Host";
    table->label = label_host;
    show_table(out, table, json_at(result, "hosts"));
    fputc('\n', out);
    show_line(out, "slowest", "%s", json_text_at(result, "slowest_host"));
  }
  show_warnings(out, result);
}

static void show_kernel(FILE *out, const json_t *result, const char *name, const char *path) {
  double share = json_figure_at(json_at(result, "theoretical_share"), name);
  uint64_t saturation = json_count_at(json_at(result, "saturation_ranks"), name);
  char text[160];
  text_format(text, sizeof text, "%.1f GB/s", json_figure_at(result, path));
  if (!isnan(share))
    text_append(text, sizeof text, ", %.0f%% of the theoretical %.1f", 100 * share,
                json_figure_at(result, "theoretical_gbps"));
  if (saturation > 0)
    text_append(text, sizeof text, "; saturates at %" PRIu64 " rank%s a host", saturation,
                saturation == 1 ? "" : "s");
  else if (json_count_at(result, "ranks_per_host") > 1)
    text_append(text, sizeof text, "; still rising with ranks");
  show_line(out, name, "%s", text);
}

void probes_show_bandwidth(FILE *out, const json_t *result) {
  struct probe_table table = {.corner = "Size for a rank", .label = label_size};
  for (const char *const *name = plain_kind_names; *name; name++) {
    add_column(&table, *name, "GB/s", "%s_gbps", *name);
    if (isnan(json_figure_at(result, table.columns[table.count - 1].path)))
      table.count--;
    else
      add_column(&table, NULL, "best", "%s_best_gbps", *name);
  }
  show_machine(out, result);
  show_line(out, "figures", "Sustained and best, of all ranks together, by %s kernels. %s",
            json_text_at(result, "machine.isa"), json_text_at(result, "convention"));
  show_table(out, &table, json_at(result, "points"));
  table.corner = "Ranks on a host";
  table.label = label_ranks;
  if (json_array_size(json_at(result, "scaling")) > 1)
    show_table(out, &table, json_at(result, "scaling"));
  fputc('\n', out);
  for (int i = 0; i < table.count; i += 2)
    show_kernel(out, result, table.columns[i].group, table.columns[i].path);
  show_ending(out, &table, result);
}

void probes_show_latency(FILE *out, const json_t *result) {
  static const char *const pages[][2] = {{"small pages", "small_pages"},
                                         {"huge pages", "huge_pages"}};
  struct probe_table table = {.corner = "     Size", .label = label_size};
  for (int i = 0; i < 2; i++) {
    add_column(&table, pages[i][0], "seq", "%s.sequential_ns", pages[i][1]);
    add_column(&table, NULL, "strided", "%s.strided_ns", pages[i][1]);
    add_column(&table, NULL, "random", "%s.random_ns", pages[i][1]);
  }
  add_column(&table, NULL, "TLB", "tlb_ns");
  show_machine(out, result);
  show_line(out, "figures",
            "Nanoseconds for each dependent load%s. The stride is %s. TLB is random in small pages "
            "less random in huge ones.",
            json_count_at(result, "machine.hosts") > 1 ? ", on the slowest host" : "",
            json_text_at(result, "settings.stride"));
  show_table(out, &table, json_at(result, "points"));
  show_ending(out, &table, result);
}

void probes_show_loaded(FILE *out, const json_t *result) {
  struct probe_table table = {.corner = "  Offered", .label = label_offer};
  struct probe_table hosts = {0};
  add_column(&table, "  load", "GB/s", "load_gbps");
  add_column(&table, " chase", "ns", "latency_ns");
  add_column(&hosts, "  load", "GB/s", "load_gbps");
  add_column(&hosts, "  idle", "ns", "idle_ns");
  add_column(&hosts, "loaded", "ns", "loaded_ns");
  show_machine(out, result);
  show_line(out, "figures",
            "One rank chases at random over %s, while the others of %s host run %s over as much.",
            show_binary(json_count_at(result, "bytes")).text,
            json_count_at(result, "machine.hosts") > 1 ? "the slowest" : "its",
            json_text_at(result, "settings.kernel"));
  show_table(out, &table, json_at(result, "points"));
  show_ending(out, &hosts, result);
}

static void show_patterns(FILE *out, const json_t *result, int first, int last) {
  struct probe_table table = {.corner = "     Size", .label = label_size};
  for (int pattern = first; pattern <= last; pattern++) {
    const char *name = exchange_pattern_names[pattern];
    add_column(&table, name, "us", "%s.time_us", name);
    add_column(&table, NULL, "algbw", "%s.algbw_gbps", name);
    add_column(&table, NULL, "busbw", "%s.busbw_gbps", name);
  }
  show_table(out, &table, json_at(result, "points"));
}

void probes_show_comm(FILE *out, const json_t *result) {
  struct probe_table hosts = {0};
  add_column(&hosts, "p2p with rank 0", "us", "p2p_us");
  add_column(&hosts, NULL, "GB/s", "p2p_gbps");
  show_machine(out, result);
  show_line(out, "figures",
            "Microseconds on the slowest rank, and GB/s as nccl-tests defines them. p2p is half a "
            "round trip between ranks 0 and %" PRIu64 ".%s",
            json_count_at(result, "peer"),
            json_is_true(json_at(result, "modelled"))
                ? " The link is modelled, and the real transport's time comes on top."
                : "");
  show_patterns(out, result, EXCHANGE_P2P, EXCHANGE_PULL);
  show_patterns(out, result, EXCHANGE_ALLREDUCE, EXCHANGE_MPI_ALLREDUCE);
  show_ending(out, &hosts, result);
}

static void label_cluster(char *out, size_t size, const json_t *row) {
  text_format(out, size, "%6" PRIu64 " %9" PRIu64, json_count_at(row, "blocks"),
              json_count_at(row, "multiprocessors"));
}

static void label_gpu(char *out, size_t size, const json_t *row) {
  text_format(out, size, "%s:%" PRIu64, json_text_at(row, "gpu.host"),
              json_count_at(row, "gpu.index"));
}

static void show_clusters(FILE *out, const json_t *cluster) {
  static const char *const ways[][2] = {{"coalesced 32", "coalesced_32"},
                                        {"coalesced 128", "coalesced_128"},
                                        {"strided 32", "strided_32"},
                                        {"strided 128", "strided_128"}};
  struct probe_table table = {.corner = "Blocks  SMs used", .label = label_cluster};
  const json_t *rows = json_at(cluster, "latency_cycles");
  fputc('\n', out);
  show_line(out, "clusters",
            "Cycles for a load from shared memory, by each block (down) from each block (across). "
            "Then GB/s, as every block reads the next one's.");
  fputc('\n', out);
  for (size_t reader = 0; reader < json_array_size(rows); reader++) {
    for (size_t holder = 0; holder < json_array_size(rows); holder++)
      fprintf(out, "%5.0f",
              json_number_value(json_array_get(json_array_get(rows, reader), holder)));
    fputc('\n', out);
  }
  for (size_t i = 0; i < COUNT_OF(ways); i++) {
    add_column(&table, ways[i][0], "an SM", "%s.sm_gbps", ways[i][1]);
    add_column(&table, NULL, "GPU", "%s.gpu_gbps", ways[i][1]);
  }
  show_table(out, &table, json_at(cluster, "points"));
}

static void show_gpu_rates(FILE *out, const json_t *result) {
  fprintf(out, "\n%-*s%*s%*s\n", LABEL_COLUMNS, "", CELL_COLUMNS, "GB/s", CELL_COLUMNS, "of peak");
  for (enum gpu_rate rate = 0; rate < RATE_COUNT; rate++) {
    char key[40];
    text_format(key, sizeof key, "%s_gbps", gpu_rate_names[rate]);
    fprintf(out, "%-*s", LABEL_COLUMNS, gpu_rate_names[rate]);
    show_cell(out, json_figure_at(result, key));
    if (rate < RATE_PINNED_TO_GPU)
      show_cell(out, json_figure_at(result, key) / json_figure_at(result, "theoretical_gbps"));
    fputc('\n', out);
  }
}

static void show_gpu_health(FILE *out, const json_t *result) {
  if (json_is_integer(json_at(result, "ecc.corrected")))
    show_line(out, "ECC", "%.0f errors corrected and %.0f not, since the driver was loaded",
              json_figure_at(result, "ecc.corrected"), json_figure_at(result, "ecc.uncorrected"));
  else
    show_line(out, "ECC", "%s", json_is_false(json_at(result, "ecc.on")) ? "off" : "not known");
  if (json_is_integer(json_at(result, "remapped_rows.corrected")))
    show_line(out, "rows", "%.0f remapped for corrected errors and %.0f for the others",
              json_figure_at(result, "remapped_rows.corrected"),
              json_figure_at(result, "remapped_rows.uncorrected"));
}

void probes_show_gpu(FILE *out, const json_t *result) {
  struct probe_table table = {.corner = "GPU", .label = label_gpu};
  size_t count = json_array_size(json_at(result, "gpus"));
  char name[96];
  label_gpu(name, sizeof name, result);
  show_line(out, "probe", "gpu, on %s%s: %s, over %s", name,
            count > 1 ? ", which reads the slowest" : "", json_text_at(result, "gpu.name"),
            show_binary(json_count_at(result, "bytes")).text);
  show_gpu_health(out, result);
  show_line(out, "figures",
            "Data read plus written, without check bits; a transfer counts once. The peak is "
            "theoretical.");
  show_gpu_rates(out, result);
  if (json_is_object(json_at(result, "cluster")))
    show_clusters(out, json_at(result, "cluster"));
  add_column(&table, "  GB/s", "read", "read_gbps");
  add_column(&table, NULL, "copy", "copy_gbps");
  add_column(&table, NULL, "to GPU", "pinned_to_gpu_gbps");
  add_column(&table, NULL, "from", "pinned_from_gpu_gbps");
  if (count > 1)
    show_table(out, &table, json_at(result, "gpus"));
  show_warnings(out, result);
}
