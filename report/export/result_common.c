#include "report/export/result_common.h"

#include <time.h>

#include "base/text.h"

const char *const result_status_names[] = {"unknown",   "pending", "running",       "stopped",
                                           "completed", "corrupt", "unrecoverable", "failed",
                                           "refused",   NULL};

enum result_status result_status(const json_t *result) {
  int status = text_find(result_status_names, json_text_at(result, "status"));
  return status < 0 ? RESULT_UNKNOWN : (enum result_status)status;
}

void result_set_status(json_t *result, enum result_status status) {
  json_put(result, "status", json_text(result_status_names[status]));
}

void result_set_ending(json_t *result, enum result_status status, enum exit_code code,
                       const char *message) {
  result_set_status(result, status);
  json_put(result, "exit_code", status == RESULT_RUNNING ? json_null() : json_integer(code));
  json_put(result, "error", json_text(message));
}

void result_set_failure(json_t *result, const struct error *error) {
  enum result_status status = RESULT_FAILED;
  if (error->code == CODE_UNRECOVERABLE)
    status = RESULT_UNRECOVERABLE;
  else if (error->code == CODE_STOPPED)
    status = RESULT_STOPPED;
  result_set_ending(result, status, error->code, error->message);
}

void result_add_warning(json_t *result, const char *text) {
  json_array_append_new(json_at(result, "warnings"), json_text(text));
}

bool result_is_campaign(const json_t *result) {
  return json_at(result, "trials") != NULL;
}

bool result_is_sweep(const json_t *result) {
  return strcmp(json_text_at(result, "kind"), "sweep") == 0;
}

bool result_is_running(const json_t *result) {
  return result_status(result) == RESULT_RUNNING;
}

bool result_has_one_rank(const json_t *result) {
  return json_count_at(result, "machine.ranks") == 1;
}

bool result_is_per_host(const json_t *result) {
  return strcmp(json_text_at(result, "scenario.layout"), "per-host") == 0;
}

enum exit_code result_exit_code(const json_t *result) {
  const json_t *code = json_at(result, "exit_code");
  return json_is_integer(code) ? (enum exit_code)json_integer_value(code) : CODE_SYSTEM;
}

json_t *result_timestamp(double unix_s) {
  char text[32];
  struct tm parts;
  time_t seconds = (time_t)unix_s;
  if (seconds <= 0)
    return json_null();
  strftime(text, sizeof text, RESULT_TIME_FORMAT, gmtime_r(&seconds, &parts));
  return json_text(text);
}

struct result_hosts result_count_hosts(const json_t *result) {
  struct result_hosts hosts = {.count = json_array_size(json_at(result, "hosts"))};
  size_t *counts = hosts.by_verdict;
  for (size_t i = 0; i < hosts.count; i++) {
    const json_t *host = json_array_get(json_at(result, "hosts"), i);
    int verdict = text_find(host_verdict_names, json_text_at(host, "verdict"));
    if (verdict >= 0)
      counts[verdict]++;
    hosts.without_edac +=
        !json_is_number(json_at(host, "edac_ce")) && !json_is_null(json_at(host, "memory_bytes"));
  }
  size_t lost = counts[HOST_DEAD] + counts[HOST_FAILED] + counts[HOST_UNSTABLE];

  /* Version 0.1 did not count unattributed losses, but it counted the trials that they ended. */
  if (json_at(result, "unattributed_losses"))
    hosts.unattributed_losses = json_count_at(result, "unattributed_losses");
  else if (result_is_per_host(result) && lost == 0)
    hosts.unattributed_losses = json_count_at(result, "mttf.losses");
  hosts.any_loss = lost > 0 || hosts.unattributed_losses > 0;
  hosts.unnamed_missing = json_count_at(result, "unnamed_missing_hosts");
  hosts.any_problem = hosts.any_loss || hosts.unnamed_missing > 0;
  for (int verdict = HOST_OK + 1; verdict < HOST_VERDICT_COUNT; verdict++)
    hosts.any_problem |= counts[verdict] > 0;
  return hosts;
}
