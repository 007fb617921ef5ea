#include "base/text.h"
#include "cli/command.h"
#include "report/export/result.h"
#include "report/text/console.h"
#include "tools/compare/comparison.h"

/* The exit code is of speed alone, so a script's user should hear of this. */
static void warn_if_unsound(struct console *console, const struct compared *run) {
  char text[PATH_MAX + 200];
  if (result_exit_code(run->result) == CODE_OK)
    return;
  text_format(text, sizeof text,
              "the run in %s has not ended well, and only the steps that it logged are compared; "
              "see `trainmem status`",
              run->folder);
  console_warning(console, text);
}

static int compare(struct console *console, const struct compared *a, const struct compared *b,
                   double margin) {
  json_t *comparison = comparison_build(a, b, margin);
  warn_if_unsound(console, a);
  warn_if_unsound(console, b);
  if (console->json)
    console_json(comparison);
  else
    comparison_show(stdout, comparison);
  int code = result_exit_code(comparison);
  json_decref(comparison);
  return code;
}

int command_compare(const struct arguments *arguments) {
  struct console console = arguments_console(arguments);
  struct error error = {CODE_BAD_INPUT, "name two runs' output folders: trainmem compare A B"};
  struct compared a = {0};
  struct compared b = {0};
  bool ok = arguments->other && arguments->other[0] && arguments->subject[0] &&
            compared_read(&a, arguments->subject, &error) &&
            compared_read(&b, arguments->other, &error);
  int code = ok ? compare(&console, &a, &b, arguments->margin) : console_error(&console, &error);
  compared_free(&a);
  compared_free(&b);
  return code;
}
