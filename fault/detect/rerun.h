/* What follows an alarm, in the manner of Megatron-LM's rerun state machine. It is a pure function
 * of what the ranks have agreed on, so all of them take the same path.
 *
 *     first try --alarm--> in place --alarm again--> elsewhere --> back in place
 *                             |                                        |
 *                         transient                   bad rank, genuine or unresolved
 *
 * Elsewhere, each replica runs the next one's samples. The last two tries also compute everything
 * twice and log it, which is the evidence for who computes wrongly. */
#pragma once

#include <stdint.h>

#include "comm/mesh.h"

enum rerun_stage { RERUN_FIRST_TRY, RERUN_IN_PLACE, RERUN_ELSEWHERE, RERUN_BACK_IN_PLACE };

enum rerun_verdict {
  VERDICT_TRANSIENT,  /* the replay raised no alarm */
  VERDICT_BAD_RANK,   /* the error stays with one rank */
  VERDICT_GENUINE,    /* the same result comes wherever it is computed */
  VERDICT_UNRESOLVED, /* the results keep changing, and no one rank can be blamed */
  VERDICT_COUNT,
  VERDICT_NONE = VERDICT_COUNT, /* there was no alarm, or another replay is needed */
};
extern const char *const rerun_verdict_names[VERDICT_COUNT + 1];

/* An alarm costs at most this many replays in place, and then the two that trace it. */
enum { RERUN_MAX_IN_PLACE = 3 };

/* Start from zeroes, in each step. */
struct rerun {
  enum rerun_stage stage; /* of the try that is being run */
  int replays;
  uint64_t signature; /* of the last try in place */
};

/* What one rank found in the two tries that trace an alarm. */
struct rank_evidence {
  bool failed_own_checks; /* in both tries */
  bool conflicts;         /* with the next replica's results for the same samples */
  bool differs;           /* from them in any operand or result */
};

enum { NO_RANK = -1 };

struct blame {
  int rank;     /* the lowest rank that is shown to compute wrongly, or NO_RANK */
  int conflict; /* the lowest whose results conflict with the next replica's, or NO_RANK */
  int mismatch; /* one whose operands differ from the next replica's, or NO_RANK */
};

/* The rank with the same part of the model, `places` replicas on. A server's is itself. */
int rerun_replica_after(const struct mesh *mesh, int rank, int places);

/* `evidence` is by rank. */
struct blame rerun_blame(const struct mesh *mesh, const struct rank_evidence *evidence);

struct try_result {
  bool alarmed;
  uint64_t signature; /* equal for tries that gave the same results and alarms */
  struct blame blame; /* only after RERUN_BACK_IN_PLACE */
};

/* Takes in a try. After a verdict the stage is RERUN_FIRST_TRY again, and any other stage asks for
 * a replay. */
enum rerun_verdict rerun_advance(struct rerun *rerun, const struct try_result *result);
