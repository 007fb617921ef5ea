#include "tests/support/hosts.h"

#include <unistd.h>

#define HOSTS_SCRIPT SOURCE_DIR "/tests/hosts.sh"
#define HOSTS "'" HOSTS_SCRIPT "'"

void hosts_enter(int count, char **words) {
  if (getenv("TRAINMEM_TEST_HOSTS"))
    return;
  execl(HOSTS_SCRIPT, HOSTS_SCRIPT, "with", words[0], count > 1 ? words[1] : NULL, (char *)NULL);
  perror(HOSTS_SCRIPT);
  exit(1);
}

void tell_hosts(const char *order) {
  struct exit exit = shell(HOSTS " %s", order);
  assert_exit(exit, 0);
}

struct process start_on_hosts(const char *arguments) {
  tell_hosts("reset");
  return start_on_hosts_as_they_are(arguments);
}

struct process start_on_hosts_as_they_are(const char *arguments) {
  write_text("hosts", "node1 slots=2\nnode2 slots=2\nnode3 slots=2\n");
  return start(HOSTS " on node1 " TRAINMEM " run %s --out live", arguments);
}

struct run finish_on_hosts(struct process process, int code) {
  struct run run = {.exit = finish(process), .folder = {"live"}};
  assert_exit(run.exit, code);
  run.result = read_json("live/result.json");
  assert_ledger_balances("live");
  return run;
}

const json_t *only_host_judged(const struct run *run, const char *verdict) {
  const json_t *hosts = json_at(run->result, "hosts");
  const json_t *found = NULL;
  assert_int_equal(json_array_size(hosts), 3);
  for (size_t i = 0; i < json_array_size(hosts); i++) {
    const json_t *host = json_array_get(hosts, i);
    const char *given = json_text_at(host, "verdict");
    if (!found && strcmp(given, verdict) == 0)
      found = host;
    else
      check(strcmp(given, "ok") == 0, "%s is %s:\n%s", json_text_at(host, "name"), given,
            run->exit.out);
  }
  check(found, "no host is %s:\n%s", verdict, run->exit.out);
  return found;
}
