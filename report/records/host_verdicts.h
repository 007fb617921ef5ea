/* Each host's verdict. Any run judges a host by its errors. Under per-host, where all run the same
 * job, it is also held to the limits and compared with its peers. */
#pragma once

#include "report/records/run_history.h"

struct judgement {
  enum host_verdict verdict; /* that of the worst finding */
  char reason[1200];         /* all the findings */
  bool is_speed_in_doubt;    /* it is under hosts.slow_below, but the scheduler may be why */
  double busbw_gbps;         /* of its best link, or NaN */
};

/* Returns one for each of the history's hosts. The caller frees the array. */
struct judgement *hosts_judge(const struct run_record *run);

/* How many of the hosts that `limits.count` asks for are not even known by name. */
uint64_t hosts_unnamed_missing(const struct run_record *run);

/* False if any host's hardware is in doubt. Under per-host, that is so for any verdict but `ok`,
 * for too few hosts, and for a death that no one host can be blamed for. */
bool hosts_are_sound(const struct run_record *run);
