/* `trainmem ecc`: puts error patterns through a code's decoder, and counts the outcomes. */
#include <inttypes.h>
#include <stdio.h>

#include "base/numbers.h"
#include "base/text.h"
#include "memory/ecc/error_patterns.h"
#include "report/export/campaign_trials.h"
#include "tools/commands.h"

/* More patterns than this would take too long, and must be sampled. */
#define MAX_EXHAUSTIVE 1e8

static const char *unit_of(const struct code *code) {
  return code->symbol_bits > 1 ? "symbol" : "bit";
}

static bool check(const struct arguments *arguments, int index, struct error *error) {
  char names[128] = "";
  text_append_list(names, sizeof names, code_names);
  if (index < 0)
    return fail_input(error, "name a code: trainmem ecc CODE, which is one of %s", names);
  const struct code *code = codes[index];
  if (arguments->errors > code_symbols(code))
    return fail_input(error, "--errors: a codeword of %s has only %" PRIu64 " %ss",
                      code_names[index], code_symbols(code), unit_of(code));
  if (arguments->flags & FLAG_SEED && !arguments->trials)
    return fail_input(error, "--seed applies only to sampling; add --trials");
  double possible = patterns_possible(code, arguments->errors);
  if (!arguments->trials && possible > MAX_EXHAUSTIVE)
    return fail_input(error,
                      "there are %.3g such patterns, too many to try them all; sample them with "
                      "--trials 1e7",
                      possible);
  return true;
}

static void show(const struct arguments *arguments, int index,
                 const struct pattern_counts *counts) {
  const struct {
    const char *name;
    uint64_t count;
  } rows[] = {{"corrected", counts->corrected},
              {"detected", counts->detected},
              {"miscorrected", counts->miscorrected},
              {"undetected", counts->undetected}};
  bool sampled = arguments->trials > 0;
  bool text = !(arguments->flags & FLAG_JSON);
  json_t *object = json_pack("{ss so ss sb so}", "code", code_names[index], "errors",
                             json_count(arguments->errors), "unit", unit_of(codes[index]),
                             "exhaustive", !sampled, "patterns", json_count(counts->patterns));
  if (text)
    printf("%s: %s %s patterns of %" PRIu64 " wrong %s%s in %" PRIu64 "\n", code_names[index],
           sampled ? "a sample of" : "all", show_count(counts->patterns).text, arguments->errors,
           unit_of(codes[index]), arguments->errors == 1 ? "" : "s", code_symbols(codes[index]));
  for (size_t i = 0; i < COUNT_OF(rows); i++) {
    struct interval interval = wilson_interval(rows[i].count, counts->patterns);
    char range[96] = "";
    json_put(object, rows[i].name, json_count(rows[i].count));
    if (sampled)
      text_format(range, sizeof range, "  (95%%: %.4g to %.4g)", interval.low, interval.high);
    if (text)
      printf("  %-13s %14s  %.6g%s\n", rows[i].name, show_count(rows[i].count).text,
             (double)rows[i].count / (double)counts->patterns, range);
  }
  if (!text)
    console_json(object);
  json_decref(object);
}

int ecc_command(const struct arguments *arguments, struct console *console) {
  struct error error;
  int index = arguments->subject ? text_find(code_names, arguments->subject) : -1;
  if (!check(arguments, index, &error))
    return console_error(console, &error);
  struct pattern_counts counts =
      arguments->trials
          ? patterns_sample(codes[index], arguments->errors, arguments->trials, arguments->seed)
          : patterns_try_all(codes[index], arguments->errors);
  show(arguments, index, &counts);
  return CODE_OK;
}
