/* What every result has in common, whether it is of a run, a campaign or a sweep: its status, its
 * exit code and the verdicts on its hosts. A result may have been read from a damaged file or
 * written by an earlier version, so these functions accept any JSON. */
#pragma once

#include "base/json_util.h"
#include "report/records/host_record.h"
#include "report/text/phrase.h"

enum { RESULT_SCHEMA = 1 };

/* From RESULT_COMPLETED on, each status is worse than the one before it. */
enum result_status {
  RESULT_UNKNOWN,
  RESULT_PENDING, /* a sweep's row that has no runs yet */
  RESULT_RUNNING,
  RESULT_STOPPED,
  RESULT_COMPLETED,
  RESULT_CORRUPT,
  RESULT_UNRECOVERABLE,
  RESULT_FAILED,
  RESULT_REFUSED, /* a sweep's run that never started, because its input was bad */
  RESULT_STATUS_COUNT
};
extern const char *const result_status_names[];

/* These also work on a sweep's rows and runs, which have a `status` too. */
enum result_status result_status(const json_t *result);
void result_set_status(json_t *result, enum result_status status);

/* Sets the status, the exit code and the error message, which may be NULL. */
void result_set_ending(json_t *result, enum result_status status, enum exit_code code,
                       const char *message);

/* Records that `error` ended the run. The result keeps its figures. */
void result_set_failure(json_t *result, const struct error *error);

void result_add_warning(json_t *result, const char *text);
#define RESULT_WARN(result, ...) result_add_warning(result, phrase_format(__VA_ARGS__).text)

bool result_is_campaign(const json_t *result);
bool result_is_sweep(const json_t *result);
bool result_is_running(const json_t *result);
bool result_has_one_rank(const json_t *result);

/* Whether the run had layout=per-host, as a burn-in does. */
bool result_is_per_host(const json_t *result);

/* A run that is still going, or was killed, gives CODE_SYSTEM: it has not succeeded. */
enum exit_code result_exit_code(const json_t *result);

/* Results give times of day as RFC 3339 in UTC, such as 2026-03-01T12:00:05Z. 0 gives null. */
#define RESULT_TIME_FORMAT "%Y-%m-%dT%H:%M:%SZ"
json_t *result_timestamp(double unix_s);

struct result_hosts {
  size_t count, by_verdict[HOST_VERDICT_COUNT];
  size_t without_edac;
  uint64_t unattributed_losses; /* deaths and reboots that no host's verdict accounts for */
  uint64_t unnamed_missing;     /* hosts that hosts.count asks for, and that have no verdict */
  bool any_loss;                /* a host or one of its ranks was lost */
  bool any_problem;             /* there was a loss, or a host is missing or not ok */
};

/* Counts the verdicts. It ignores the exit code, which version 0.1 left at 0 for some of them. */
struct result_hosts result_count_hosts(const json_t *result);
