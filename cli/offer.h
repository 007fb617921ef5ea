/* The hosts that --mpi-args offers, and the same offer without those that have died. */
#ifndef CLI_OFFER_H
#define CLI_OFFER_H

#include <stdint.h>

#include "cli/words.h"

struct offered_host {
  char name[256];
  uint64_t slots;     /* 0 if mpirun is left to count its cores */
  uint64_t max_slots; /* 0 for no limit */
  uint64_t mentions;
  bool dead;
};

struct offer {
  struct offered_host *hosts;
  size_t count;
  bool in_file;
  bool patterned;         /* a rule such as ppr:4:node decides each host's ranks, not its slots */
  struct words placement; /* the user's words that map and bind ranks */
  struct words others;    /* those that neither do that nor name hosts */
};

/* Reads --host and -H lists, and --hostfile and --machinefile. Fails on an offer that could not be
 * rewritten faithfully, such as one with relative names or a rankfile. Free it either way. */
bool offer_read(struct offer *offer, const struct words *given, struct error *error);

size_t offer_count_live(const struct offer *offer);

struct seating {
  int ranks;
  int per_host;        /* if every host must have just this many; otherwise 0 */
  bool oversubscribed; /* set if hosts get more ranks than the slots that they were offered with */
};

/* Makes the words that stand for --mpi-args on the live hosts, of which there must be one. With
 * `per_host`, ranks that have no host left are taken off `ranks`. A hostfile is written anew as
 * `file`, or becomes a list if that is "". */
bool offer_rewrite(const struct offer *offer, struct seating *seating, const char *file,
                   struct words *out, struct error *error);

void offer_free(struct offer *offer);

#endif
