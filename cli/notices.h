/* What mpirun prints for itself. Its notices come between two rules of dashes, and a lost rank
 * brings several long ones. Those are boiled down to a clause; all else is passed on. */
#ifndef CLI_NOTICES_H
#define CLI_NOTICES_H

#include "cli/console.h"

/* In rising order of how much it tells. */
enum evidence { EVIDENCE_NONE, EVIDENCE_ABORT, EVIDENCE_PEER, EVIDENCE_RANK, EVIDENCE_HOST };

struct notices {
  struct console *console;
  bool job_up; /* before this, word of a lost host is the user's clue to a wrong set-up */
  bool ending; /* the supervisor is ending the job, so notices tell only of that */
  char held[8192];
  enum evidence evidence;
  char why[256]; /* "" unless the evidence names a rank or host */
  char host[72]; /* "" unless it is certain which host was at fault */
};

/* Takes a line from either of mpirun's streams: version 5 uses both for notices. */
void notices_take(struct notices *notices, const char *line);

/* Passes on a notice that was never closed. */
void notices_flush(struct notices *notices);

#endif
