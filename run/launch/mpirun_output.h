/* What mpirun prints for itself. Its notices come between two rules of dashes, and a lost rank
 * brings several long ones. Those are boiled down to a clause; all else is passed on. */
#ifndef RUN_LAUNCH_MPIRUN_OUTPUT_H
#define RUN_LAUNCH_MPIRUN_OUTPUT_H

#include "report/text/console.h"

/* In rising order of how much it tells. */
enum evidence { EVIDENCE_NONE, EVIDENCE_ABORT, EVIDENCE_PEER, EVIDENCE_RANK, EVIDENCE_HOST };

struct mpirun_output {
  struct console *console;
  bool job_up; /* before this, word of a lost host is the user's clue to a wrong set-up */
  bool ending; /* the supervisor is ending the job, so notices tell only of that */
  char held[8192];
  enum evidence evidence;
  char why[256]; /* "" unless the evidence names a rank or host */
  char host[72]; /* "" unless it is certain which host was at fault */
};

/* Takes a line from either of mpirun's streams: version 5 uses both for notices. */
void mpirun_output_take(struct mpirun_output *notices, const char *line);

/* Passes on a notice that was never closed. */
void mpirun_output_flush(struct mpirun_output *notices);

#endif
