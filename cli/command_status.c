#include "cli/console.h"
#include "report/folder.h"

int command_status(const struct arguments *arguments) {
  struct console console = console_for(arguments);
  struct error error;
  json_t *result = NULL;
  bool ok = (arguments->subject ||
             fail_input(&error, "name a run's output folder: trainmem status DIR")) &&
            folder_read_result(arguments->subject, &result, &error);
  int code =
      ok ? console_result(&console, result, arguments->subject) : console_error(&console, &error);
  json_decref(result);
  return code;
}
