#include <inttypes.h>
#include <math.h>

#include "base/json_diff.h"
#include "base/text.h"
#include "base/units.h"
#include "report/text/table.h"
#include "tools/compare/comparison.h"
#include "tools/compare/slowdown.h"

enum { MOST_REASONS = 4, MOST_LINES = 40 };

static bool says(const json_t *object, const char *verdict) {
  return strcmp(json_text_at(object, "verdict"), verdict) == 0;
}

static void show_run(FILE *out, const char *name, const json_t *run) {
  const char *status = json_text_at(run, "status");
  char damage[80] = "";
  if (json_count_at(run, "damaged_lines"))
    text_format(damage, sizeof damage, "; %s lines of its log cannot be read",
                show_count(json_count_at(run, "damaged_lines")).text);
  table_remark(out, name, "%s: %s%s, with %s steps logged%s", json_text_at(run, "folder"), status,
               strcmp(status, "running") == 0                    ? " or killed"
               : json_count_at(run, "exit_code") == CODE_SUSPECT ? " but suspect"
                                                                 : "",
               show_count(json_count_at(run, "logged_steps")).text, damage);
  if (json_text_at(run, "error")[0])
    table_remark(out, "", "%s", json_text_at(run, "error"));
}

static void show_verdict(FILE *out, const json_t *speed) {
  double margin = 100 * json_figure_at(speed, "margin");
  if (says(speed, "slower"))
    fprintf(out, "B is slower than A, by more than %g%%\n\n", margin);
  else if (says(speed, "not_slower"))
    fprintf(out, "B is not slower than A by more than %g%%\n\n", margin);
  else
    fprintf(out, "%s to tell whether B is slower than A by more than %g%%\n\n",
            says(speed, "unsure") ? "too much noise" : "too few steps", margin);
}

static struct shown bytes_at(const json_t *speed, const char *path) {
  return show_size((uint64_t)fmin(json_figure_at(speed, path), 1e19));
}

static void show_speed(FILE *out, const json_t *speed) {
  if (says(speed, "too_few_steps")) {
    table_remark(out, "speed", "each run needs %d steps or more, and some hundreds are better",
                 PACE_LEAST_STEPS);
    return;
  }
  table_remark(out, "speed",
               "B's time for a %s is %+.1f%% on A's (95%% interval %+.1f%% to %+.1f%%); a step "
               "takes %s in A and %s in B",
               json_text_at(speed, "per"), 100 * json_figure_at(speed, "slowdown"),
               100 * json_figure_at(speed, "low"), 100 * json_figure_at(speed, "high"),
               show_seconds(json_figure_at(speed, "a.step_s")).text,
               show_seconds(json_figure_at(speed, "b.step_s")).text);
  if (says(speed, "slower") && json_figure_at(speed, "low") <= json_figure_at(speed, "margin"))
    table_remark(
        out, "",
        "that interval does not decide it, but B is slow for whole batches: even at the "
        "best step of each, and allowing for noise, its time is %+.1f%% on A's worst batch",
        100 * json_figure_at(speed, "at_least"));
  if (strcmp(json_text_at(speed, "per"), "byte") == 0)
    table_remark(out, "", "it is by the byte because a step moves %s in A and %s in B",
                 bytes_at(speed, "a.step_bytes").text, bytes_at(speed, "b.step_bytes").text);
  table_remark(out, "method",
               "%s. After warm-up A has %s steps in %" PRIu64 " batches, and B %s in %" PRIu64,
               json_text_at(speed, "method"), show_count(json_count_at(speed, "a.steps")).text,
               json_count_at(speed, "a.batches"), show_count(json_count_at(speed, "b.steps")).text,
               json_count_at(speed, "b.batches"));
  bool a_wanders = json_is_true(json_at(speed, "a.wanders"));
  bool b_wanders = json_is_true(json_at(speed, "b.wanders"));
  if (a_wanders || b_wanders)
    table_remark(
        out, "",
        "step times in %s drift over much of the run, which widens the interval; run for longer",
        !b_wanders  ? "A"
        : a_wanders ? "both"
                    : "B");
}

static void tell_where_they_part(char *out, size_t size, const json_t *digests) {
  uint64_t equal = json_count_at(digests, "last_equal_step");
  uint64_t differing = json_count_at(digests, "first_differing_step");
  if (says(digests, "none_in_common"))
    text_append(out, size, "no step has one in both runs; set digest.every");
  else if (says(digests, "equal"))
    text_append(out, size, "equal wherever both have one, last at step %" PRIu64, equal);
  else if (differing == equal + 1)
    text_append(out, size, "they first differ at step %" PRIu64, differing);
  else
    text_append(out, size,
                "they differ at step %" PRIu64 ", so the runs parted in one of steps %" PRIu64
                " to %" PRIu64 "; 'digest.every=1 step' would tell which",
                differing, equal + 1, differing);
}

static void show_digests(FILE *out, const json_t *digests) {
  const json_t *reasons = json_at(digests, "reasons");
  size_t count = json_array_size(reasons);
  char text[1000] = "";
  for (size_t i = 0; i < count && i < MOST_REASONS; i++)
    text_append(text, sizeof text, "%s%s",
                i ? "; " : "not comparable: ", differences_spell(json_array_get(reasons, i)).text);
  if (count > MOST_REASONS)
    text_append(text, sizeof text, "; and %zu more", count - MOST_REASONS);
  if (count > 0 && says(digests, "equal"))
    text_append(text, sizeof text, ". All the same, they are ");
  if (count == 0 || says(digests, "equal"))
    tell_where_they_part(text, sizeof text, digests);
  table_remark(out, "digests", "%s", text);
}

static void add_value(struct table *table, const char *key, const json_t *value, bool rounded) {
  bool bytes = text_ends_with(key, "_bytes") || text_starts_with(key, "bytes.");
  bool seconds = text_ends_with(key, "_s") || text_starts_with(key, "time.") ||
                 text_starts_with(key, "step_seconds.");
  if (bytes && json_is_integer(value))
    table_add(table, "%s",
              (rounded ? show_size : show_count)((uint64_t)json_integer_value(value)).text);
  else if (rounded && seconds && json_is_number(value))
    table_add(table, "%s", show_seconds(json_number_value(value)).text);
  else if (rounded && json_is_real(value))
    table_add(table, "%.5g", json_real_value(value));
  else
    table_add(table, "%s", rounded && json_is_null(value) ? "-" : differences_spell(value).text);
}

static void show_differences(FILE *out, const json_t *comparison, const char *part) {
  const json_t *list = json_at(comparison, part);
  bool of_result = strcmp(part, "result") == 0;
  struct table table = {NULL};
  fputc('\n', out);
  if (json_array_size(list) == 0) {
    table_remark(out, part, "the same");
    return;
  }
  table_begin_line(&table);
  table_add(&table, "%s", part);
  table_add(&table, "A");
  table_add(&table, "B");
  table_add(&table, "%s", of_result ? "change" : "");
  for (size_t i = 0; i < json_array_size(list) && i < MOST_LINES; i++) {
    const json_t *one = json_array_get(list, i);
    const char *key = json_text_at(one, "key");
    table_begin_line(&table);
    table_add(&table, "  %s", key);
    add_value(&table, key, json_at(one, "a"), of_result);
    add_value(&table, key, json_at(one, "b"), of_result);
    if (json_is_number(json_at(one, "change")) && strcmp(key, "exit_code") != 0)
      table_add(&table, "%+.1f%%", 100 * json_figure_at(one, "change"));
  }
  table_show(&table, out, of_result ? 1 : SIZE_MAX);
  if (json_array_size(list) > MOST_LINES)
    fprintf(out, "    and %zu more, which --json gives\n", json_array_size(list) - MOST_LINES);
}

void comparison_show(FILE *out, const json_t *comparison) {
  show_verdict(out, json_at(comparison, "speed"));
  show_run(out, "A", json_at(comparison, "a"));
  show_run(out, "B", json_at(comparison, "b"));
  show_speed(out, json_at(comparison, "speed"));
  show_digests(out, json_at(comparison, "digests"));
  show_differences(out, comparison, "scenario");
  show_differences(out, comparison, "machine");
  show_differences(out, comparison, "result");
}
