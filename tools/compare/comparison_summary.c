/* The terminal summary of a comparison: the verdict on speed, then everything that differs. */
#include <inttypes.h>

#include "base/invariant.h"
#include "base/json_diff.h"
#include "report/text/summary.h"
#include "report/text/table.h"
#include "tools/compare/comparison.h"
#include "tools/compare/slowdown.h"

enum { MAX_REASONS = 4, MAX_LINES = 40 };

static void show_run(FILE *out, const char *name, const json_t *run) {
  struct phrase text = phrase_from_json(run, "{folder}: {status}");
  if (result_is_running(run))
    phrase_append(&text, " or killed");
  else if (result_exit_code(run) == CODE_SUSPECT)
    phrase_append(&text, ", but the hardware is suspect");
  phrase_append_json(&text, run,
                     ", with {logged_steps:count} steps logged[; {damaged_lines:count} lines of "
                     "its log cannot be read]");
  summary_row(out, name, "%s", text.text);
  summary_row(out, "", "%s", json_text_at(run, "error"));
}

static void show_speed(FILE *out, const json_t *speed, enum speed_verdict verdict) {
  if (verdict == SPEED_TOO_FEW_STEPS) {
    summary_row(out, "speed", "each run needs %d steps or more, and a few hundred are better",
                PACE_MIN_STEPS);
    return;
  }
  summary_json_row(out, "speed", speed,
                   "time per {per} in B is {slowdown:+.1%} relative to A (95% CI {low:+.1%} to "
                   "{high:+.1%}); a step takes {a.step_s:time} in A and {b.step_s:time} in B");
  if (verdict == SPEED_SLOWER && json_figure_at(speed, "low") <= json_figure_at(speed, "margin"))
    summary_json_row(out, "", speed,
                     "the interval alone is inconclusive, but B is slow for long periods: even the "
                     "fastest steps of B's batches are {at_least:+.1%} relative to A's slowest "
                     "batch, allowing for noise");
  summary_json_row(out, "", speed,
                   "[{per=byte}times are per byte because a step moves {a.step_bytes:size} in A "
                   "and {b.step_bytes:size} in B]");
  summary_json_row(out, "method", speed,
                   "{method}. After warm-up, A has {a.steps:count} steps in {a.batches} batches of "
                   "consecutive steps, and B has {b.steps:count} in {b.batches}");
  if (json_is_true(json_at(speed, "a.wanders")) || json_is_true(json_at(speed, "b.wanders")))
    summary_json_row(out, "", speed,
                     "step times in [{a.wanders:if}A[{b.wanders:if} and B]|B] drift over much of "
                     "the run, which widens the interval; run for longer");
}

static struct phrase describe_digests(const json_t *digests) {
  uint64_t equal = json_count_at(digests, "last_equal_step");
  uint64_t differing = json_count_at(digests, "first_differing_step");
  if (json_count_at(digests, "compared") == 0)
    return phrase_format("no step has a state checksum in both runs; set digest.every");
  if (differing == 0)
    return phrase_format(
        "state checksums are equal wherever both runs have one, last at step %" PRIu64, equal);
  if (differing == equal + 1)
    return phrase_format("the state checksums first differ at step %" PRIu64, differing);
  return phrase_format("the state checksums differ at step %" PRIu64
                       ", so the runs diverged in one of steps %" PRIu64 " to %" PRIu64
                       "; 'digest.every=1 step' would tell which",
                       differing, equal + 1, differing);
}

static void show_digests(FILE *out, const json_t *digests) {
  const json_t *reasons = json_at(digests, "reasons");
  size_t count = json_array_size(reasons);
  bool all_equal =
      json_count_at(digests, "compared") && !json_count_at(digests, "first_differing_step");
  struct phrase text = {""};
  for (size_t i = 0; i < count && i < MAX_REASONS; i++)
    phrase_append(&text, "%s%s", i ? "; " : "not comparable: ",
                  json_diff_show_value(json_array_get(reasons, i)).text);
  if (count > MAX_REASONS)
    phrase_append(&text, "; and %zu more", count - MAX_REASONS);
  if (count == 0 || all_equal)
    phrase_append(&text, "%s%s", count ? ". Even so, " : "", describe_digests(digests).text);
  summary_row(out, "digests", "%s", text.text);
}

/* Formats one side, "a" or "b", of a difference. The key's name tells its unit. */
static struct phrase format_value(const json_t *difference, const char *side, bool rounded) {
  const char *key = json_text_at(difference, "key");
  const json_t *value = json_at(difference, side);
  bool bytes = text_ends_with(key, "_bytes") || text_starts_with(key, "bytes.");
  bool seconds = text_ends_with(key, "_s") || text_starts_with(key, "time.") ||
                 text_starts_with(key, "step_seconds.");
  const char *style = NULL;
  if (bytes && json_is_integer(value))
    style = rounded ? "size" : "count";
  else if (rounded && seconds && json_is_number(value))
    style = "time";
  else if (rounded && json_is_real(value))
    style = ".5g";
  if (style)
    return phrase_from_json(difference, phrase_format("{%s:%s}", side, style).text);
  return phrase_format("%s",
                       rounded && json_is_null(value) ? "-" : json_diff_show_value(value).text);
}

/* Measurements are rounded and shown with their relative change. Settings are shown exactly. */
static void show_differences(FILE *out, const json_t *comparison, const char *part, bool measured) {
  const json_t *list = json_at(comparison, part);
  struct table table = {0};
  fputc('\n', out);
  if (json_array_size(list) == 0) {
    summary_row(out, part, "the same");
    return;
  }
  table_add_row(&table, NULL, part);
  for (size_t i = 0; i < json_array_size(list) && i < MAX_LINES; i++) {
    const json_t *difference = json_array_get(list, i);
    table_add_row(&table, difference, "  {key}");
    table_add_cell(&table, "A", format_value(difference, "a", measured).text);
    table_add_cell(&table, "B", format_value(difference, "b", measured).text);
    if (json_is_number(json_at(difference, "change")) &&
        strcmp(json_text_at(difference, "key"), "exit_code") != 0)
      table_add_cell(&table, "change", phrase_from_json(difference, "{change:+.1%}").text);
  }
  table_print(&table, out, measured ? 1 : SIZE_MAX);
  if (json_array_size(list) > MAX_LINES)
    fprintf(out, "    and %zu more, which --json gives\n", json_array_size(list) - MAX_LINES);
}

void comparison_show(FILE *out, const json_t *comparison) {
  static const char *const openings[] = {
      [SPEED_TOO_FEW_STEPS] = "too few steps to tell whether B is slower than A",
      [SPEED_NOT_SLOWER] = "B is not slower than A",
      [SPEED_UNSURE] = "too much noise to tell whether B is slower than A",
      [SPEED_SLOWER] = "B is slower than A,"};
  const json_t *speed = json_at(comparison, "speed");
  int verdict = text_find(speed_verdict_names, json_text_at(speed, "verdict"));
  INVARIANT(verdict >= 0);
  fprintf(out, "%s by more than %g%%\n\n", openings[verdict],
          100 * json_figure_at(speed, "margin"));
  show_run(out, "A", json_at(comparison, "a"));
  show_run(out, "B", json_at(comparison, "b"));
  show_speed(out, speed, verdict);
  show_digests(out, json_at(comparison, "digests"));
  show_differences(out, comparison, "scenario", false);
  show_differences(out, comparison, "machine", false);
  show_differences(out, comparison, "result", true);
}
