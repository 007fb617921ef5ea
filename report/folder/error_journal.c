#include "report/folder/error_journal.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/heap.h"
#include "base/text.h"

#define PREFIX "errors."

void error_journal_append(const char *journals, int rank, json_t *line) {
  char name[32];
  struct json_log log;
  struct error ignored;
  text_format(name, sizeof name, PREFIX "%d.jsonl", rank);
  if (!json_log_open(&log, path_join(journals, name).text, &ignored)) {
    json_decref(line);
    return;
  }
  json_log_append(&log, line);
  fdatasync(log.fd);
  json_log_close(&log);
}

struct recovery {
  const char *journals;
  struct run_history *history;
  uint64_t *counts; /* of the journals' lines, by host */
};

static bool recover_line(void *context, json_t *line, struct error *error) {
  const struct recovery *recovery = context;
  int index = run_history_find_host(recovery->history, json_text_at(line, "host"));
  (void)error;
  if (index < 0)
    return true;
  struct host_record *host = &recovery->history->hosts[index];
  if (!host_record_find_error(host, line))
    host_record_add_error(host, line);
  if (++recovery->counts[index] > host->unexpected) {
    host->unexpected++;
    recovery->history->stats.sums[COUNTER(unexpected)]++;
  }
  return true;
}

static bool recover_file(void *context, const char *name, struct error *error) {
  const struct recovery *recovery = context;
  if (text_starts_with(name, PREFIX))
    json_log_read(path_join(recovery->journals, name).text, 0, recover_line, context, error);
  return true;
}

void error_journal_recover(const char *journals, struct run_history *history) {
  struct recovery recovery = {journals, history,
                              heap_calloc(history->host_count, sizeof(uint64_t))};
  struct error ignored;
  folder_each_name(journals, recover_file, &recovery, &ignored);
  free(recovery.counts);
}
