/* The hosts that --mpi-args offers, and the same offer without those that have died. */
#ifndef RUN_LAUNCH_HOSTLIST_H
#define RUN_LAUNCH_HOSTLIST_H

#include <stdint.h>

#include "run/launch/argv.h"

struct offered_host {
  char name[256];
  uint64_t slots;     /* 0 if mpirun is left to count its cores */
  uint64_t max_slots; /* 0 for no limit */
  uint64_t mentions;
  bool dead;
};

struct hostlist {
  struct offered_host *hosts;
  size_t count;
  bool in_file;
  bool patterned;        /* a rule such as ppr:4:node decides each host's ranks, not its slots */
  struct argv placement; /* the user's words that map and bind ranks */
  struct argv others;    /* those that neither do that nor name hosts */
};

/* Reads --host and -H lists, and --hostfile and --machinefile. Fails on an offer that could not be
 * rewritten faithfully, such as one with relative names or a rankfile. Free it either way. */
bool hostlist_read(struct hostlist *hostlist, const struct argv *given, struct error *error);

size_t hostlist_count_live(const struct hostlist *hostlist);

struct seating {
  int ranks;
  int per_host;        /* if every host must have just this many; otherwise 0 */
  bool oversubscribed; /* set if hosts get more ranks than the slots that they were offered with */
};

/* Makes the words that stand for --mpi-args on the live hosts, of which there must be one. With
 * `per_host`, ranks that have no host left are taken off `ranks`. A hostfile is written anew as
 * `file`, or becomes a list if that is "". */
bool hostlist_rewrite(const struct hostlist *hostlist, struct seating *seating, const char *file,
                      struct argv *out, struct error *error);

void hostlist_free(struct hostlist *hostlist);

#endif
