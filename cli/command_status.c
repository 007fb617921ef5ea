#include "cli/command.h"
#include "report/export/liveness.h"
#include "report/export/run_folder.h"
#include "report/export/sweep_rows.h"
#include "report/export/trials.h"
#include "report/text/console.h"

int command_status(const struct arguments *arguments) {
  struct console console = arguments_console(arguments);
  const char *folder = arguments->subject;
  struct error error = {CODE_BAD_INPUT, "name a run's output folder: trainmem status DIR"};
  json_t *result = NULL;
  bool of_sweep = folder && path_exists(path_join(folder, SWEEP_FILE).text) &&
                  !path_exists(path_join(folder, RESULT_FILE).text);
  bool ok = folder && (of_sweep ? sweep_read : folder_read_status)(folder, &result, &error);
  if (ok && of_sweep)
    liveness_check(&result, path_join(folder, SWEEP_FILE).text);
  if (ok)
    trials_add_missing_classes(folder, result);
  int code = ok ? console_result(&console, result, folder) : console_error(&console, &error);
  json_decref(result);
  return code;
}
