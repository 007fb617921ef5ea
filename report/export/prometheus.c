#include "report/export/prometheus.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/text.h"

/* With a label, `path` leads to an object or to the list of hosts. Each member gives a sample:
 * itself, or what it has at `inner`. A rollback takes some counts down, so those are gauges. */
struct metric {
  const char *name, *help, *path;
  double scale;
  const char *label, *inner;
};

static const struct metric metrics[] = {
    {"exit_code", "The run's exit code, once it has ended.", "exit_code", .scale = 1},
    {"steps_completed", "Steps that the state reflects.", "steps_completed", .scale = 1},
    {"launches_total", "Times that the ranks were started.", "launches", .scale = 1},
    {"wall_seconds", "Time since step 1, over all launches.", "wall_s", .scale = 1},
    {"loss", "The last step's loss.", "loss.last", .scale = 1},
    {"goodput_ratio", "Share of the time spent on kept steps.", "goodput", .scale = 1},
    {"step_median_seconds", "The median step, on its slowest rank.", "step_seconds.p50",
     .scale = 1},
    {"useful_bytes", "Memory traffic of kept steps.", "bytes.useful", .scale = 1},
    {"sustained_bytes_per_second", "Useful bytes over wall time.", "bandwidth.sustained_gbps",
     .scale = 1e9},
    {"ceiling_bytes_per_second", "What plain kernels reach.", "bandwidth.ceiling_gbps",
     .scale = 1e9},
    {"bandwidth_drift_ratio", "The last quarter's bandwidth over the first's, less 1.",
     "bandwidth.drift", .scale = 1},
    {"peak_rss_bytes", "Of the largest rank.", "memory.peak_rss_bytes", .scale = 1},
    {"checkpoints_total", "Checkpoints published.", "checkpoint.count", .scale = 1},
    {"checkpoint_failures_total", "Checkpoints that could not be written.", "checkpoint.failed",
     .scale = 1},
    {"checkpoint_step", "Of the newest checkpoint.", "checkpoint.newest_step", .scale = 1},
    {"losses_total", "Trials that ended in a loss.", "mttf.losses", .scale = 1},
    {"unexpected_errors_total", "Errors that no injected fault explains.", "faults.unexpected",
     .scale = 1},
    {"retired_bytes_total", "Of pages retired.", "faults.retired_bytes", .scale = 1},
    {"max_staleness_steps", "Of any weights that a worker read.", "sync.max_staleness", .scale = 1},
    {"cache_hit_ratio", "Reads of a block that needed no message.", "cache.hit_rate", .scale = 1},
    {"cache_stall_seconds_total", "Summed over workers.", "cache.stall_s", .scale = 1},
    {"messages_total", "Between ranks, for training.", "cache.messages", 1, "type", NULL},
    {"activity_seconds", "The mean over workers.", "time", 1, "activity", NULL},
    {"faults", "Injected faults that have an outcome.", "faults.outcomes", 1, "outcome", NULL},
    {"faults_by_class", "The same faults as masked, ce, due or sdc.", "faults.classes", 1, "class",
     NULL},
    {"recoveries_total", "Uses of each rung.", "recovery", 1, "rung", "count"},
    {"recovery_median_seconds", "Of each rung.", "recovery", 1, "rung", "p50_s"},
    {"host_bytes_per_second", "Useful bytes over busy time.", "hosts", 1e9, "host", "gbps"},
    {"host_unexpected_errors_total", "Errors that no injected fault explains.", "hosts", 1, "host",
     "unexpected"},
    {"host_edac_corrected_total", "The machine's own count.", "hosts", 1, "host", "edac_ce"},
    {"host_edac_uncorrected_total", "The machine's own count.", "hosts", 1, "host", "edac_ue"},
};

struct sheet {
  FILE *out;
  const char *run;
};

static void put_label(FILE *out, const char *before, const char *label, const char *value) {
  fprintf(out, "%s%s=\"", before, label);
  for (; *value; value++) {
    if (strchr("\\\"\n", *value))
      fputc('\\', out);
    fputc(*value == '\n' ? 'n' : *value, out);
  }
  fputc('"', out);
}

static void put_heading(const struct sheet *sheet, const char *name, const char *help) {
  fprintf(sheet->out, "# HELP trainmem_%s %s\n# TYPE trainmem_%s %s\n", name, help, name,
          text_ends_with(name, "_total") ? "counter" : "gauge");
}

static void put_sample(const struct sheet *sheet, const char *name, const char *label,
                       const char *member, double value) {
  if (!isfinite(value))
    return;
  fprintf(sheet->out, "trainmem_%s", name);
  put_label(sheet->out, "{", "run", sheet->run);
  if (label)
    put_label(sheet->out, ",", label, member);
  fprintf(sheet->out, "} %.15g\n", value);
}

static void put_metric(const struct sheet *sheet, const struct metric *metric,
                       const json_t *result) {
  json_t *group = json_at(result, metric->path);
  const char *key = NULL;
  json_t *member = NULL;
  size_t i = 0;
  put_heading(sheet, metric->name, metric->help);
  if (!metric->label)
    put_sample(sheet, metric->name, NULL, NULL,
               metric->scale * json_figure_at(result, metric->path));
  json_object_foreach(group, key, member) {
    put_sample(sheet, metric->name, metric->label, key,
               metric->scale * (metric->inner ? json_figure_at(member, metric->inner)
                                              : json_figure_at(group, key)));
  }
  json_array_foreach(group, i, member) {
    put_sample(sheet, metric->name, metric->label, json_text_at(member, "name"),
               metric->scale * json_figure_at(member, metric->inner));
  }
}

static void put_all(const struct sheet *sheet, const json_t *result) {
  const json_t *series = json_at(result, "bandwidth.series");
  json_t *host = NULL;
  size_t i = 0;
  put_heading(sheet, "status", "1 for the run's status.");
  put_sample(sheet, "status", "status", json_text_at(result, "status"), 1);
  put_heading(sheet, "updated_timestamp_seconds", "When this was written.");
  put_sample(sheet, "updated_timestamp_seconds", NULL, NULL, floor(clock_unix_s()));
  put_heading(sheet, "recent_bytes_per_second", "The last point of the bandwidth series.");
  put_sample(sheet, "recent_bytes_per_second", NULL, NULL,
             1e9 * json_figure_at(json_array_get(series, json_array_size(series) - 1), "gbps"));
  put_heading(sheet, "host_ok", "1 while the host's verdict is ok.");
  json_array_foreach(json_at(result, "hosts"), i, host) {
    put_sample(sheet, "host_ok", "host", json_text_at(host, "name"),
               strcmp(json_text_at(host, "verdict"), "ok") == 0);
  }
  for (i = 0; i < COUNT_OF(metrics); i++)
    put_metric(sheet, &metrics[i], result);
}

bool metrics_publish(const char *name, const json_t *result, const char *run, bool hasty,
                     struct error *error) {
  struct file_draft draft;
  struct path label = path_join("", run);
  char *text = NULL;
  size_t bytes = 0;
  struct sheet sheet = {open_memstream(&text, &bytes), label.text};
  if (!sheet.out)
    return fail_memory(error);
  text_make_printable(label.text);
  put_all(&sheet, result);
  bool ok = (fclose(sheet.out) == 0 || fail_memory(error)) && file_draft_open(&draft, name, error);
  draft.hasty = hasty;
  ok = ok && file_draft_publish(&draft, file_write(draft.fd, name, text, bytes, error), error);
  free(text);
  return ok;
}
