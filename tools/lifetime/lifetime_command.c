/* `trainmem lifetime`: how often a memory fails over years, under a code and a table of faults. */
#include "report/folder/output_folder.h"
#include "tools/commands.h"
#include "tools/lifetime/lifetime_result.h"

/* `forecast --from` would not know which of a run's result and a lifetime's was meant. */
static bool prepare_folder(const char *folder, struct error *error) {
  if (path_exists(path_join(folder, RESULT_FILE).text))
    return fail_input(error, "--out: %s holds another command's result; name a new folder", folder);
  return folder_make(folder, error);
}

static bool simulate(const struct arguments *arguments, json_t *warnings, json_t **result,
                     struct error *error) {
  const char *folder = arguments->out;
  struct lifetime_settings settings;
  struct lifetime_counts counts;
  if (!lifetime_settings_load(&settings, arguments, warnings, error) ||
      (folder[0] && !prepare_folder(folder, error)))
    return false;
  lifetime_run_trials(&settings, &counts);
  *result = lifetime_describe(&settings, &counts, warnings);
  return !folder[0] || json_publish(path_join(folder, LIFETIME_FILE).text, *result, false, error);
}

int lifetime_command(const struct arguments *arguments, struct console *console) {
  struct error error;
  json_t *warnings = json_array();
  json_t *result = NULL;
  bool ok = simulate(arguments, warnings, &result, &error);
  if (ok && console->json)
    console_json(result);
  else if (ok)
    lifetime_show(stdout, result);
  json_decref(result);
  json_decref(warnings);
  return ok ? CODE_OK : console_error(console, &error);
}
