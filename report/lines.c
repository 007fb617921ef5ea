#include "report/lines.h"

#include <inttypes.h>
#include <math.h>

#include "base/text.h"

json_t *line_for_step(const struct step_record *record) {
  json_t *line = json_object();
  json_put(line, "step", json_count(record->step));
  json_put(line, "t_s", json_figure(clock_seconds(record->t_ns)));
  json_put(line, "seconds", json_figure(clock_seconds(record->duration_ns)));
  json_put(line, "useful_bytes", json_count(record->useful_bytes));
  json_put(line, "launch", json_count(1));
  json_put(line, "loss", json_figure(record->loss));
  return line;
}

json_t *phases_in_seconds(const uint64_t *phases_ns, uint64_t count) {
  json_t *phases = json_object();
  for (int phase = 0; phase < PHASE_COUNT; phase++)
    json_put(phases, phase_names[phase],
             json_figure(clock_seconds(phases_ns[phase]) / (double)count));
  return phases;
}

json_t *line_for_event(const struct event *event, int rank, const char *host) {
  static const char *const kinds[] = {"detection", "repair", "loss", "suppressed"};
  json_t *line = json_object();
  json_put(line, "t_s", json_figure(clock_seconds(event->t_ns)));
  json_put(line, "event", json_text(kinds[event->kind]));
  json_put(line, "host", json_text(host));
  json_put(line, "rank", json_integer(rank));
  json_put(line, "step", json_count(event->step));
  if (event->kind == EVENT_SUPPRESSED) {
    json_put(line, "count", json_count(event->suppressed));
    return line;
  }
  json_put(line, "region", json_text(region_names[event->span.region]));
  json_put(line, "offset", json_count(event->span.offset));
  json_put(line, "bytes", json_count(event->span.bytes));
  if (event->kind == EVENT_DETECTION) {
    json_put(line, "correctable", json_boolean(event->correctable));
    json_put(line, "unexpected", json_boolean(event->unexpected));
    json_put(line, "syndrome", json_sprintf("%" PRIx64, event->syndrome));
  } else if (event->kind == EVENT_REPAIR) {
    json_put(line, "rung", json_text(rung_names[event->rung]));
    json_put(line, "phases", phases_in_seconds(event->phases_ns, 1));
  }
  return line;
}

void progress_format(char *out, size_t size, const struct progress *progress) {
  double left_s =
      progress->elapsed_s / (double)progress->step * (double)(progress->steps - progress->step);
  text_format(out, size, "step %" PRIu64 "/%" PRIu64, progress->step, progress->steps);
  if (isfinite(progress->loss))
    text_append(out, size, "  loss %.4f", progress->loss);
  text_append(out, size, "  %.1f GB/s  faults %" PRIu64 "  %s left", progress->gbps,
              progress->faults, show_seconds(left_s).text);
}
