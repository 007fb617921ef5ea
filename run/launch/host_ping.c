#include "run/launch/host_ping.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "run/launch/child_process.h"
#include "run/launch/mpirun.h"

/* It is looked for in the output, since mpirun's exit status cannot be trusted. */
#define ANSWER "trainmem-host-answers"

/* A live host needs a login and a daemon, which a short recovery.timeout would not allow for. */
#define SHORTEST_WAIT_NS (5 * NS_PER_S)
#define LONGEST_WAIT_NS (60 * NS_PER_S)

/* mpiruns that start together can trip over each other's folders, so a refusal is checked. */
enum { AT_ONCE = 16, ROUNDS = 2 };

enum reply { REPLY_NONE, REPLY_TOO_LATE, REPLY_ANSWERED };

struct call {
  struct child child;
  enum reply *reply; /* NULL while this is not in use */
  uint64_t deadline_ns;
};

struct caller {
  const struct hostlist *hostlist;
  struct event_loop *event_loop;
  const char *self;
  struct supervision options;
  enum reply *replies;
  struct call calls[AT_ONCE];
};

static void on_line(void *context, const char *line) {
  struct call *call = context;
  if (strstr(line, ANSWER) && !strstr(line, "echo " ANSWER)) /* not a quoted command line */
    *call->reply = REPLY_ANSWERED;
}

static bool start_call(struct caller *caller, struct call *call, size_t host, struct error *error) {
  struct argv command = {0};
  struct argv given = {0};
  argv_add_all(&given, &caller->hostlist->others);
  argv_add(&given, "--host");
  argv_add(&given, caller->hostlist->hosts[host].name);
  mpirun_command(&command, caller->self, &caller->options, 1, &given);
  argv_free(&given);
  argv_add(&command, "echo");
  argv_add(&command, ANSWER);
  bool ok = child_start(&call->child, caller->event_loop, &command, on_line, call, error);
  argv_free(&command);
  call->reply = ok ? &caller->replies[host] : NULL;
  call->deadline_ns =
      caller->event_loop->awake_ns +
      min_u64(max_u64(caller->options.timeout_ns, SHORTEST_WAIT_NS), LONGEST_WAIT_NS);
  return ok;
}

static void tend_call(struct call *call, const struct event_loop *event_loop) {
  if (!call->child.exited && (event_loop->awake_ns > call->deadline_ns || event_loop->stops > 0)) {
    *call->reply = *call->reply == REPLY_NONE ? REPLY_TOO_LATE : *call->reply;
    child_end(&call->child);
  }
  if (!child_tend(&call->child))
    call->reply = NULL;
}

static size_t next_to_call(const struct caller *caller, size_t host) {
  while (host < caller->hostlist->count &&
         (caller->hostlist->hosts[host].dead || caller->replies[host] != REPLY_NONE))
    host++;
  return host;
}

static bool call_round(struct caller *caller, struct error *error) {
  bool ok = true;
  size_t host = next_to_call(caller, 0);
  for (bool busy = true; busy;) {
    busy = false;
    for (struct call *call = caller->calls; call < caller->calls + AT_ONCE; call++) {
      if (call->reply)
        tend_call(call, caller->event_loop);
      if (!call->reply && ok && host < caller->hostlist->count && caller->event_loop->stops == 0) {
        ok = start_call(caller, call, host, error);
        host = next_to_call(caller, host + 1);
      }
      busy |= call->reply != NULL;
    }
    if (busy)
      event_loop_turn(caller->event_loop);
  }
  return ok;
}

bool roll_call(struct hostlist *hostlist, struct event_loop *event_loop, const char *self,
               const struct supervision *options, struct error *error) {
  struct caller *caller = calloc(1, sizeof *caller);
  enum reply *replies = calloc(hostlist->count, sizeof *replies);
  bool ok = (caller && replies) || fail_memory(error);
  if (ok) {
    caller->hostlist = hostlist;
    caller->event_loop = event_loop;
    caller->self = self;
    caller->options = *options;
    caller->options.spares = false;
    caller->replies = replies;
  }
  for (int round = 0; ok && round < ROUNDS; round++)
    ok = call_round(caller, error);
  bool any = false;
  for (size_t i = 0; ok && event_loop->stops == 0 && i < hostlist->count; i++)
    any |= replies[i] == REPLY_ANSWERED;
  for (size_t i = 0; any && i < hostlist->count; i++)
    hostlist->hosts[i].dead = replies[i] != REPLY_ANSWERED;
  free(replies);
  free(caller);
  return ok;
}
