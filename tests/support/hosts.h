/* Three hosts, node1 to node3, that talk over TCP: network namespaces that tests/hosts.sh makes. */
#pragma once

#include "tests/support/launch.h"

#define ONE_EACH "--ranks 3 --mpi-args '--host node1,node2,node3'"
#define TWO_EACH "--ranks 6 --mpi-args '--hostfile hosts'"

/* Unless the program is already beside the hosts, this starts it again there, and does not return.
 */
void hosts_enter(int count, char **words);

#define RUN_TESTS_ON_HOSTS(...)                                                                    \
  int main(int count, char **words) {                                                              \
    const struct CMUnitTest tests[] = {__VA_ARGS__};                                               \
    hosts_enter(count, words);                                                                     \
    cmocka_set_test_filter(count > 1 ? words[1] : NULL);                                           \
    return cmocka_run_group_tests(tests, NULL, NULL);                                              \
  }

/* Gives hosts.sh an order, such as "kill node2". */
void tell_hosts(const char *order);

/* Start `trainmem run` on node1, with the output folder "live". The first makes the hosts anew. */
struct process start_on_hosts(const char *arguments);
struct process start_on_hosts_as_they_are(const char *arguments);
struct run finish_on_hosts(struct process process, int code);

/* The one host with this verdict. The other two must be `ok`. */
const json_t *only_host_judged(const struct run *run, const char *verdict);
