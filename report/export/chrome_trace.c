#include "report/export/chrome_trace.h"

#include <inttypes.h>
#include <math.h>

#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "report/text/phrase.h"

#define LOG_PREFIX "trace."

/* The fields of an instant event, with formats for its time and its rank. */
#define INSTANT_FIELDS "\"ph\":\"i\",\"s\":\"t\",\"ts\":%.3f,\"pid\":%d,\"tid\":0"

/* An eighth of the trace is reserved for the marks of faults and events. */
enum { LONGEST_LINE = 256, MARKS_DIVISOR = 8, TIMELINE_STEP = 3, TIMELINE_STAGES = 128 };

static struct path log_of(const char *folder, int rank) {
  return path_join(folder, phrase_format(JOURNAL_FOLDER "/" LOG_PREFIX "%d.jsonl", rank).text);
}

uint64_t trace_share(uint64_t bytes, int ranks) {
  return (bytes - bytes / MARKS_DIVISOR) / (uint64_t)ranks;
}

void trace_flush(struct trace_log *log) {
  struct json_log *file = &log->log;
  if (log->buffered_bytes && file->error.code == CODE_OK)
    file_write(file->fd, file->name.text, log->buffer, log->buffered_bytes, &file->error);
  file->bytes += log->buffered_bytes;
  log->buffered_bytes = 0;
}

PRINTF_LIKE(2) static void add_line(struct trace_log *log, const char *format, ...) {
  va_list args;
  if (log->buffered_bytes + LONGEST_LINE > sizeof log->buffer)
    trace_flush(log);
  va_start(args, format);
  log->buffered_bytes +=
      (size_t)vsnprintf(log->buffer + log->buffered_bytes, LONGEST_LINE, format, args);
  va_end(args);
}

/* Returns whether another event fits. The last line that fits marks where the trace was cut off. */
static bool has_room(struct trace_log *log, int64_t at_ns) {
  uint64_t left = log->most_bytes - min_u64(log->most_bytes, log->log.bytes + log->buffered_bytes);
  if (log->full || left >= 2 * LONGEST_LINE)
    return !log->full;
  if (left >= LONGEST_LINE)
    add_line(log, "{\"name\":\"tracing.size is reached\"," INSTANT_FIELDS "}\n",
             (double)at_ns / 1e3, log->rank);
  log->full = true;
  return false;
}

bool trace_open(struct trace_log *log, const char *folder, int rank, const char *label,
                uint64_t most_bytes, struct error *error) {
  *log = (struct trace_log){.most_bytes = most_bytes, .rank = rank};
  if (!json_log_open(&log->log, log_of(folder, rank).text, error))
    return false;
  log->full = log->log.bytes + 4 * LONGEST_LINE > most_bytes;
  if (!log->full)
    json_log_append(&log->log, json_pack("{ss ss si s{so}}", "name", "process_name", "ph", "M",
                                         "pid", rank, "args", "name", json_text(label)));
  return true;
}

void trace_add(struct trace_log *log, const struct trace_span *span) {
  char more[64] = "";
  if (!has_room(log, span->end_ns))
    return;
  if (span->of_microbatch)
    text_format(more, sizeof more, ",\"microbatch\":%" PRIu64 ",\"chunk\":%" PRIu64,
                span->microbatch, span->chunk);
  add_line(
      log,
      "{\"name\":\"%s\",\"cat\":\"%s\",\"ph\":\"X\",\"ts\":%.3f,\"dur\":%.3f,\"pid\":%d,\"tid\":0,"
      "\"args\":{\"step\":%" PRIu64 "%s}}\n",
      span->name, span->category, (double)span->start_ns / 1e3,
      (double)(span->end_ns - span->start_ns) / 1e3, log->rank, span->step, more);
}

void trace_add_clock(struct trace_log *log, int64_t at_ns, uint64_t error_ns) {
  if (has_room(log, at_ns))
    add_line(log, "{\"name\":\"clock aligned\"," INSTANT_FIELDS ",\"args\":{\"within_us\":%.3f}}\n",
             (double)at_ns / 1e3, log->rank, (double)error_ns / 1e3);
}

void trace_close(struct trace_log *log) {
  trace_flush(log);
  json_log_close(&log->log);
}

struct merge {
  const char *folder;
  FILE *out;
  uint64_t room;            /* the bytes that events may still take */
  double first_us, last_us; /* the time that the spans cover */
  bool begun;
};

static void emit(struct merge *merge, const json_t *event) {
  char text[2048];
  size_t bytes = json_dumpb(event, text, sizeof text, JSON_COMPACT | JSON_STYLE);
  if (bytes == 0 || bytes > sizeof text || bytes + 2 > merge->room)
    return;
  fprintf(merge->out, "%s\n%.*s", merge->begun ? "," : "", (int)bytes, text);
  merge->room -= bytes + 2;
  merge->begun = true;
}

static bool copy_event(void *context, json_t *line, struct error *error) {
  struct merge *merge = context;
  (void)error;
  if (json_at(line, "dur")) {
    merge->first_us = fmin(merge->first_us, json_figure_at(line, "ts"));
    merge->last_us = fmax(merge->last_us, json_figure_at(line, "ts") + json_figure_at(line, "dur"));
  }
  emit(merge, line);
  return true;
}

static bool copy_log(void *context, const char *name, struct error *error) {
  struct merge *merge = context;
  return !text_starts_with(name, LOG_PREFIX) ||
         json_log_read(path_join(path_join(merge->folder, JOURNAL_FOLDER).text, name).text, 0,
                       copy_event, merge, error);
}

/* Adds a line of events.jsonl or faults.jsonl as a mark, on a second track under its rank. */
static bool add_mark(void *context, json_t *line, struct error *error) {
  struct merge *merge = context;
  bool fault = json_at(line, "t_struck_s");
  double at_us = 1e6 * json_figure_at(line, fault ? "t_struck_s" : "t_s");
  (void)error;
  if (!(at_us >= merge->first_us && at_us <= merge->last_us))
    return true;
  struct phrase name = phrase_from_json(line, fault ? "fault: {kind}" : "{event}[: {rung}]");
  json_t *event = json_pack("{so ss ss ss sf si si sO}", "name", json_text(name.text), "cat",
                            fault ? "fault" : "event", "ph", "i", "s", "t", "ts", at_us, "pid",
                            (int)json_count_at(line, "rank"), "tid", 1, "args", line);
  emit(merge, event);
  json_decref(event);
  return true;
}

bool trace_merge(const char *folder, const json_t *result, struct error *error) {
  static const char opening[] = "{\"displayTimeUnit\":\"ms\",\"traceEvents\":[",
                    ending[] = "\n]}\n";
  struct merge merge = {.folder = folder, .first_us = INFINITY, .last_us = -INFINITY};
  struct atomic_file file;
  if (strcmp(json_text_at(result, "scenario.trace"), "on") != 0)
    return true;
  if (!parse_size(json_text_at(result, "scenario.tracing.size"), &merge.room, error) ||
      !atomic_file_open(&file, path_join(folder, TRACE_FILE).text, false, error))
    return false;
  merge.room -= min_u64(merge.room, sizeof opening + sizeof ending);
  merge.out = file.out;
  fputs(opening, merge.out);
  bool ok = folder_each_name(path_join(folder, JOURNAL_FOLDER).text, copy_log, &merge, error) &&
            json_log_read(path_join(folder, EVENTS_FILE).text, 0, add_mark, &merge, error) &&
            json_log_read(path_join(folder, FAULTS_FILE).text, 0, add_mark, &merge, error);
  fputs(ending, merge.out);
  return atomic_file_commit(&file, ok, error);
}

/* Picks one step out of a rank's log, where a step's event follows those of its operations. */
struct traced_step {
  json_t *operations;    /* read since the last step event */
  json_t *of_step;       /* the operations of `step` */
  uint64_t step, wanted; /* if `wanted` is 0, the TIMELINE_STEP-th in the log is picked */
  double start_us;
  int seen;
};

static bool read_step_event(void *context, json_t *line, struct error *error) {
  struct traced_step *traced = context;
  uint64_t step = json_count_at(line, "args.step");
  (void)error;
  if (strcmp(json_text_at(line, "cat"), "operation") == 0)
    json_array_append(traced->operations, line);
  /* Metadata begins a new process's events, so the previous process died in mid-step. */
  if (strcmp(json_text_at(line, "ph"), "M") == 0)
    json_array_clear(traced->operations);
  if (strcmp(json_text_at(line, "cat"), "step") != 0)
    return true;
  if (!traced->wanted || step == traced->wanted) {
    json_array_clear(traced->of_step);
    json_array_extend(traced->of_step, traced->operations);
    traced->step = step;
    traced->start_us = json_figure_at(line, "ts");
  }
  json_array_clear(traced->operations);
  traced->seen++;
  bool found = traced->wanted ? step == traced->wanted : traced->seen == TIMELINE_STEP;
  return !found; /* returning false stops the reading */
}

static struct traced_step read_traced_step(const char *folder, int rank, uint64_t wanted) {
  struct traced_step traced = {json_array(), json_array(), .wanted = wanted};
  struct error ignored = {0};
  json_log_read(log_of(folder, rank).text, 0, read_step_event, &traced, &ignored);
  json_decref(traced.operations);
  return traced;
}

json_t *trace_timeline(const char *folder, const json_t *result) {
  uint64_t stages = json_count_at(result, "pipeline.stages");
  uint64_t stage_ranks = json_count_at(result, "pipeline.replicas") *
                         max_u64(1, json_count_at(result, "scenario.parallel.tensor")) *
                         max_u64(1, json_count_at(result, "scenario.parallel.context"));
  uint64_t first_real = json_count_at(result, "world.first");
  uint64_t first_stage = first_real / max_u64(1, stage_ranks);
  if (json_count_at(result, "world.virtual"))
    stages = json_count_at(result, "world.last") / max_u64(1, stage_ranks) + 1;
  struct traced_step first = read_traced_step(folder, 0, 0);
  json_t *timeline = NULL;
  if (json_array_size(first.of_step) > 0)
    timeline = json_pack("{so so s[]}", "step", json_count(first.step), "start_us",
                         json_figure(first.start_us), "stages");
  for (uint64_t stage = first_stage;
       timeline && stage < min_u64(stages, first_stage + TIMELINE_STAGES); stage++) {
    uint64_t rank = max_u64(stage * stage_ranks, first_real) - first_real;
    struct traced_step traced = read_traced_step(folder, (int)rank, first.step);
    json_array_append_new(json_at(timeline, "stages"),
                          json_pack("{so so so}", "stage", json_count(stage), "rank",
                                    json_count(rank), "operations", traced.of_step));
  }
  json_decref(first.of_step);
  return timeline;
}
