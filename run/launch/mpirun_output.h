/* Filters what mpirun prints on its own account. Its notices come between two rules of dashes, and
 * one lost rank brings several long ones. Those are reduced to a clause that says what was lost.
 * Everything else is passed on to the console. */
#pragma once

#include "report/text/console.h"

/* What a notice says has failed, from the least informative to the most. */
enum evidence { EVIDENCE_NONE, EVIDENCE_ABORT, EVIDENCE_PEER, EVIDENCE_RANK, EVIDENCE_HOST };

struct mpirun_output {
  struct console *console;
  bool job_up; /* until MPI is up, a lost host points to a wrong set-up, so its notice is shown */
  bool ending; /* trainmem is ending the job, so further notices are only about that */
  char notice[8192];      /* the lines so far of a notice that is still open */
  enum evidence evidence; /* the best so far */
  char why[256];          /* "" unless the evidence names a rank or host */
  char host[72];          /* "" unless it is certain which host was at fault */
};

/* Takes a line from either of mpirun's streams: version 5 uses both for notices. */
void mpirun_output_take(struct mpirun_output *output, const char *line);

/* Passes on a notice that was never closed. */
void mpirun_output_flush(struct mpirun_output *output);
