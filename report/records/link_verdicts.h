/* Decides which hosts are to blame for the slow or corrupting links of the fabric test. If all of a
 * host's links are bad, that is its own port or cable, and its peers are not blamed. For any other
 * bad link, both ends are. */
#pragma once

#include "report/records/run_history.h"

struct link_findings {
  size_t links, bad_links;
  double best_gbps;
  bool is_own_fault;               /* it has several links, and all are bad */
  const struct link_record *worst; /* the worst link that it is blamed for, or NULL */
};

struct fabric_verdict {
  double usual_gbps;           /* the median over hosts of each one's best link */
  double least_gbps;           /* under which a link is slow */
  struct link_findings *hosts; /* in the order of the hosts' records; the caller frees them */
};

struct fabric_verdict fabric_judge(const struct run_history *history,
                                   const struct host_limits *limits);
bool fabric_link_is_bad(const struct fabric_verdict *verdict, const struct link_record *link);
