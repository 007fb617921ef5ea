/* Each host's verdict, from its errors and, where all run the same job, its digest and bandwidth.
 */
#ifndef REPORT_HOSTS_H
#define REPORT_HOSTS_H

#include "report/books.h"

/* Brings the hosts' records up to date with the ranks'. */
void hosts_refresh(struct run_record *run);

/* Compares the digests that hosts with `has_digest` had after a step. Returns the first host that
 * has the commonest, among those that have not been wrong before. */
int hosts_compare(struct books *books, uint64_t step);

/* Whether any host's hardware is in doubt. */
bool hosts_any_suspect(const struct run_record *run);

json_t *hosts_describe(const struct run_record *run);

#endif
