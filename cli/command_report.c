#include "base/text.h"
#include "cli/command.h"
#include "report/html/report.h"
#include "report/text/console.h"

static void show_path(const char *label, const char *name) {
  struct path path = path_join("", name);
  text_make_printable(path.text);
  printf("%s%s\n", label, path.text);
}

static void show_written(const json_t *written, const char *export_to) {
  size_t count = json_array_size(json_at(written, "figures"));
  char label[80];
  show_path("report   ", json_text_at(written, "report"));
  if (json_text_at(written, "trace")[0])
    show_path("trace    ", json_text_at(written, "trace"));
  text_format(label, sizeof label, "figures  %zu, each as SVG and CSV, in ", count);
  if (export_to[0])
    show_path(label, export_to);
}

int command_report(const struct arguments *arguments) {
  struct console console = arguments_console(arguments);
  struct error error;
  json_t *written = NULL;
  bool ok =
      (arguments->subject || fail_input(&error, "name an output folder: trainmem report DIR")) &&
      (!(arguments->flags & FLAG_EXPORT) || arguments->export_to[0] ||
       fail_input(&error, "--export: name a folder for the figures")) &&
      report_write(arguments->subject, arguments->export_to, &written, &error);
  if (!ok)
    return console_error(&console, &error);
  const json_t *warnings = json_at(written, "warnings");
  for (size_t i = 0; i < json_array_size(warnings); i++)
    console_warning(&console, json_string_value(json_array_get(warnings, i)));
  if (console.json)
    console_json(written);
  else
    show_written(written, arguments->export_to);
  json_decref(written);
  return CODE_OK;
}
