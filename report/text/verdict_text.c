#include "report/text/verdict_text.h"

#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "report/export/result.h"

static const struct {
  const char *name;
  const char *of_one, *of_many;
  bool is_loss;
} bad_verdicts[] = {{"dead", "is dead", "are dead", true},
                    {"failed", "has failed", "have failed", true},
                    {"suspect", "is suspect", "are suspect", false},
                    {"unstable", "is unstable", "are unstable", true},
                    {"slow", "is slow", "are slow", false}};

bool verdict_is_per_host(const json_t *result) {
  return strcmp(json_text_at(result, "scenario.layout"), "per-host") == 0;
}

size_t verdict_count_hosts(const json_t *result, const char *verdict) {
  size_t count = 0;
  size_t i = 0;
  json_t *host = NULL;
  json_array_foreach(json_at(result, "hosts"), i, host) {
    count += strcmp(json_text_at(host, "verdict"), verdict) == 0;
  }
  return count;
}

static bool any_host_had_loss(const json_t *result) {
  for (size_t i = 0; i < COUNT_OF(bad_verdicts); i++)
    if (bad_verdicts[i].is_loss && verdict_count_hosts(result, bad_verdicts[i].name) > 0)
      return true;
  return false;
}

/* A result from an earlier version has no count, but it shows the trials that such losses ended. */
static uint64_t count_unattributed(const json_t *result) {
  if (json_at(result, "unattributed_losses"))
    return json_count_at(result, "unattributed_losses");
  if (verdict_is_per_host(result) && !any_host_had_loss(result))
    return json_count_at(result, "mttf.losses");
  return 0;
}

struct complaint verdict_on_unattributed(const json_t *result) {
  struct complaint complaint = {""};
  uint64_t count = count_unattributed(result);
  if (count > 0)
    text_format(complaint.text, sizeof complaint.text,
                "%" PRIu64 " %s could not be attributed to one host", count,
                count == 1 ? "death or reboot" : "deaths or reboots");
  return complaint;
}

static void add_clause(struct complaint *complaint, const char *clause) {
  if (clause[0])
    text_append(complaint->text, sizeof complaint->text, "%s%s", complaint->text[0] ? ", " : "",
                clause);
}

struct complaint verdict_on_hosts(const json_t *result) {
  struct complaint complaint = {""};
  for (size_t i = 0; i < COUNT_OF(bad_verdicts); i++) {
    size_t count = verdict_count_hosts(result, bad_verdicts[i].name);
    char clause[64] = "";
    if (count == 1)
      text_format(clause, sizeof clause, "1 host %s", bad_verdicts[i].of_one);
    else if (count > 1)
      text_format(clause, sizeof clause, "%zu hosts %s", count, bad_verdicts[i].of_many);
    add_clause(&complaint, clause);
  }
  add_clause(&complaint, verdict_on_unattributed(result).text);
  if (!complaint.text[0] && result_exit_code(result) == CODE_SUSPECT)
    add_clause(&complaint, "not all hosts are sound");
  return complaint;
}

bool verdict_shows_loss(const json_t *result) {
  return result_exit_code(result) == CODE_UNRECOVERABLE || any_host_had_loss(result) ||
         count_unattributed(result) > 0;
}
