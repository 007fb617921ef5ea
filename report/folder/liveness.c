#include "report/folder/liveness.h"

#include <math.h>
#include <sys/stat.h>
#include <time.h>

#include "base/clock.h"
#include "base/hostname.h"
#include "report/export/result_common.h"
#include "report/folder/folder_lock.h"

/* How long a live run may go without updating its result: this time, plus this many of its longest
 * step, since it updates only between steps. */
#define QUIET_S 60.0
#define QUIET_STEPS 3.0

json_t *liveness_first_start(const json_t *earlier, double start_unix_s) {
  if (!earlier)
    return result_timestamp(start_unix_s);
  json_t *started_at = json_at(earlier, "started_at");
  return started_at ? json_incref(started_at) : json_null();
}

void liveness_stamp(json_t *result) {
  json_put(result, "updated_at", result_timestamp(clock_unix_s()));
  json_put(result, "updated_on", json_text(hostname_get().text));
}

/* A result of version 0.1 has no times, so the file's modification time is used instead. */
static double updated_unix_s(const json_t *result, const char *file) {
  struct tm parts = {0};
  struct stat status = {0};
  if (strptime(json_text_at(result, "updated_at"), RESULT_TIME_FORMAT, &parts))
    return (double)timegm(&parts);
  stat(file, &status);
  return (double)status.st_mtime;
}

static const char *updated_on(const json_t *result) {
  const char *host = json_text_at(result, "updated_on");
  return host[0] ? host : json_text_at(json_array_get(json_at(result, "hosts"), 0), "name");
}

/* Some file systems show a lock only on the host that holds it. From another host, a free lock
 * counts only once the result has also gone without an update for a while. */
static bool may_be_alive_elsewhere(const json_t *result, const char *file) {
  if (strcmp(updated_on(result), hostname_get().text) == 0)
    return false;
  double longest_step_s = fmax(0, json_figure_at(result, "step_seconds.max"));
  double quiet_s = clock_unix_s() - updated_unix_s(result, file);
  return quiet_s < QUIET_S + QUIET_STEPS * longest_step_s;
}

static void mark_dead(json_t *result, const char *file) {
  const char *host = updated_on(result);
  bool is_run = !result_is_sweep(result) && !result_is_campaign(result);
  json_t *when = result_timestamp(updated_unix_s(result, file));
  struct error reason;
  error_set(&reason, CODE_SYSTEM,
            "it was killed, or lost its host or its disk, and was last alive at %s%s%s; %s",
            json_is_string(when) ? json_string_value(when) : "an unknown time",
            host[0] ? " on " : "", host,
            is_run ? "--resume goes on with it" : "the same command carries it on");
  result_set_failure(result, &reason);
  json_put(result, "updated_at", when);
  if (result_is_sweep(result))
    result_set_status(result, RESULT_STOPPED);
}

bool liveness_check(json_t **result, const char *file) {
  const char *lock_file = result_is_sweep(*result) ? SWEEP_LOCK_FILE : RUN_LOCK_FILE;
  if (!result_is_running(*result) || folder_lock_is_held(path_parent(file).text, lock_file))
    return false;
  /* The owner may have exited normally since the result was read. */
  json_t *latest = json_load_file(file, 0, NULL);
  if (latest) {
    json_decref(*result);
    *result = latest;
  }
  if (!result_is_running(*result) || may_be_alive_elsewhere(*result, file))
    return false;
  mark_dead(*result, file);
  return true;
}
