#include "run/launch/host_ping.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"

/* A ping succeeds by printing this, since mpirun's exit status cannot be trusted. */
#define ANSWER "trainmem-host-answers"

/* A live host needs a login and a daemon, which a short recovery.timeout would not allow for. */
#define SHORTEST_WAIT_NS (5 * NS_PER_S)
#define LONGEST_WAIT_NS (60 * NS_PER_S)

/* mpiruns that start together can trip over each other's folders, so a failed ping is repeated. */
enum { PINGS_AT_ONCE = 16, ROUNDS = 2 };

enum reply { REPLY_NONE, REPLY_TIMED_OUT, REPLY_ANSWERED };

struct ping {
  struct child child;
  enum reply *reply; /* NULL while this slot is free */
};

struct pinger {
  const struct hostlist *hostlist;
  struct event_loop *loop;
  const struct mpirun *mpirun;
  uint64_t timeout_ns;
  struct ping pings[PINGS_AT_ONCE];
  enum reply replies[]; /* by host */
};

static void on_line(void *context, const char *line) {
  struct ping *ping = context;
  if (strstr(line, ANSWER) && !strstr(line, "echo " ANSWER)) /* not a quoted command line */
    *ping->reply = REPLY_ANSWERED;
}

static bool start_ping(struct pinger *pinger, struct ping *ping, size_t host, struct error *error) {
  struct argv words = {0};
  argv_add_all(&words, &pinger->hostlist->settings.others);
  argv_add_pair(&words, "--host", pinger->hostlist->hosts[host].name);
  struct mpirun mpirun = mpirun_with_words(pinger->mpirun, &words);
  mpirun.ulfm = false;
  argv_free(&words);
  mpirun_command(&mpirun, 1, &words);
  argv_add_pair(&words, "echo", ANSWER);
  const struct child_options options = {.orphan_signal = SIGTERM,
                                        .timeout_ns = pinger->timeout_ns,
                                        .on_line = on_line,
                                        .context = ping};
  bool ok = child_start(&ping->child, pinger->loop, &words, &options, error);
  ping->reply = ok ? &pinger->replies[host] : NULL;
  argv_free(&words);
  mpirun_free(&mpirun);
  return ok;
}

/* Pings every live host that has neither answered nor timed out. */
static bool ping_round(struct pinger *pinger, struct error *error) {
  const struct hostlist *hostlist = pinger->hostlist;
  bool ok = true;
  size_t host = 0;
  for (;;) {
    bool busy = false;
    for (struct ping *ping = pinger->pings; ping < pinger->pings + PINGS_AT_ONCE; ping++) {
      if (ping->reply && !child_poll(&ping->child)) {
        if (*ping->reply == REPLY_NONE && ping->child.ending)
          *ping->reply = REPLY_TIMED_OUT;
        ping->reply = NULL;
      }
      for (; !ping->reply && ok && !pinger->loop->stop_requests && host < hostlist->count; host++)
        if (!hostlist->hosts[host].dead && pinger->replies[host] == REPLY_NONE)
          ok = start_ping(pinger, ping, host, error);
      busy |= ping->reply != NULL;
    }
    if (!busy)
      return ok;
    event_loop_turn(pinger->loop);
  }
}

bool host_ping_all(struct hostlist *hostlist, struct event_loop *loop, const struct mpirun *mpirun,
                   uint64_t timeout_ns, struct error *error) {
  struct pinger *pinger = calloc(1, sizeof *pinger + hostlist->count * sizeof(enum reply));
  if (!pinger)
    return fail_memory(error);
  pinger->hostlist = hostlist;
  pinger->loop = loop;
  pinger->mpirun = mpirun;
  pinger->timeout_ns = min_u64(max_u64(timeout_ns, SHORTEST_WAIT_NS), LONGEST_WAIT_NS);
  bool ok = true;
  for (int round = 0; ok && round < ROUNDS; round++)
    ok = ping_round(pinger, error);
  bool any_answered = false;
  for (size_t i = 0; i < hostlist->count; i++)
    any_answered |= pinger->replies[i] == REPLY_ANSWERED;
  if (ok && any_answered && !loop->stop_requests)
    for (size_t i = 0; i < hostlist->count; i++)
      hostlist->hosts[i].dead = pinger->replies[i] != REPLY_ANSWERED;
  free(pinger);
  return ok;
}
