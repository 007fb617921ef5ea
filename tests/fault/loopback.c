/* The loopback transport itself, under small programs that use comm directly. */
#include "tests/support/loopback.h"
#include "base/clock.h"
#include "comm/comm.h"
#include "tests/support/support.h"

static struct comm *join_job(struct comm *comm, const struct transport *transport) {
  struct error error;
  if (!comm_open(comm, transport, 60 * NS_PER_S, &error))
    abort();
  return comm;
}

static int leave_job(struct comm *comm, bool right) {
  int code = comm_ok(comm) && right ? CODE_OK : CODE_SYSTEM;
  comm_close(comm, code);
  return code;
}

/* Each rank passes its number to the next, and then all add up what they got. */
static bool ring_gives_the_right_sum(struct comm *comm) {
  uint64_t ranks = (uint64_t)comm->ranks;
  uint64_t mine = (uint64_t)comm->rank;
  uint64_t sum = 0;
  struct request sending = {0};
  struct request receiving = {0};
  comm_send_bytes(comm, &sending, &mine, sizeof mine, (comm->rank + 1) % comm->ranks, TAG_SUMS);
  comm_receive_bytes(comm, &receiving, &sum, sizeof sum,
                     (comm->rank + comm->ranks - 1) % comm->ranks, TAG_SUMS);
  comm_wait(comm, &sending);
  comm_wait(comm, &receiving);
  comm_allreduce(comm, &sum, 1, REDUCE_SUM);
  return sum == ranks * (ranks - 1) / 2;
}

static int run_ring(void *context, const struct transport *transport) {
  struct comm comm;
  bool right = ring_gives_the_right_sum(join_job(&comm, transport));
  return leave_job(&comm, right);
}

static void assert_ends(const struct loopback_job *job, enum loopback_ending ending, int code) {
  struct loopback_outcome outcome = loopback_run(job);
  check(outcome.ending == ending && outcome.code == code, "the job %s with code %d:\n%s",
        loopback_ending_names[outcome.ending], outcome.code, read_text(LOOPBACK_LOG, NULL));
  assert_int_equal(outcome.faults_struck, job->fault_count);
}

static void a_thousand_ranks_can_talk(void **state) {
  struct loopback_job job = {.processes = 1024, .seed = test_random().key, .main = run_ring};
  assert_ends(&job, LOOPBACK_EXITED, CODE_OK);
}

static void the_seed_alone_decides_the_schedule(void **state) {
  struct loopback_job job = {.processes = 5, .seed = test_random().key, .main = run_ring};
  uint64_t first = loopback_run(&job).trace_hash;
  assert_int_equal(loopback_run(&job).trace_hash, first);
  job.seed++;
  assert_int_not_equal(loopback_run(&job).trace_hash, first);
}

static int run_ring_in_each_part(void *context, const struct transport *transport) {
  struct comm whole;
  struct comm part;
  if (!comm_split(join_job(&whole, transport), 3, &part))
    return leave_job(&whole, false);
  bool right = ring_gives_the_right_sum(&part);
  comm_close(&part, CODE_OK);
  return leave_job(&whole, right);
}

static void parts_of_a_split_keep_to_themselves(void **state) {
  struct loopback_job job = {
      .processes = 6, .seed = test_random().key, .main = run_ring_in_each_part};
  assert_ends(&job, LOOPBACK_EXITED, CODE_OK);
}

static bool lose_the_sums(int tag, uint8_t *data, size_t bytes) {
  return tag != TAG_SUMS;
}

static void a_lost_message_is_reported_as_a_deadlock(void **state) {
  struct loopback_job job = {
      .processes = 3, .seed = test_random().key, .main = run_ring, .tamper = lose_the_sums};
  assert_ends(&job, LOOPBACK_DEADLOCKED, CODE_OK);
  assert_contains(read_text(LOOPBACK_LOG, NULL), "with tag sums");
}

static int run_unlike_collectives(void *context, const struct transport *transport) {
  struct comm comm;
  uint64_t value = 0;
  join_job(&comm, transport);
  comm_allreduce(&comm, &value, 1, comm.rank == 0 ? REDUCE_SUM : REDUCE_MAX);
  return leave_job(&comm, true);
}

static void ranks_that_disagree_on_a_collective_are_caught(void **state) {
  struct loopback_job job = {.processes = 2, .main = run_unlike_collectives};
  assert_ends(&job, LOOPBACK_CRASHED, CODE_OK);
  assert_contains(read_text(LOOPBACK_LOG, NULL), "but another rank");
}

static void a_death_without_spares_ends_the_job(void **state) {
  struct loopback_fault death = {.kind = LOOPBACK_KILL, .process = 1, .call = 2};
  struct loopback_job job = {.processes = 3, .main = run_ring, .faults = &death, .fault_count = 1};
  assert_ends(&job, LOOPBACK_KILLED, CODE_OK);
}

/* The ring is tried again after each regrouping. */
static int run_ring_with_two_spares(void *context, const struct transport *transport) {
  struct comm comm;
  comm_reserve_spares(join_job(&comm, transport), 2);
  if (comm.rank < 0 && !comm_stand_by(&comm))
    return leave_job(&comm, true);
  bool right = ring_gives_the_right_sum(&comm);
  while (!comm_ok(&comm) && comm_regroup(&comm))
    right = ring_gives_the_right_sum(&comm);
  return leave_job(&comm, right);
}

static void spares_replace_the_dead_until_none_is_left(void **state) {
  struct random random = test_random();
  /* Call 1 reserves the spares, and call 2 is the first of the ring. */
  const struct loopback_fault deaths[] = {
      {LOOPBACK_KILL, 0, 2}, {LOOPBACK_KILL, 1, 2}, {LOOPBACK_KILL, 2, 2}};
  for (size_t round = 0; round < 20; round++) {
    struct loopback_job job = {.processes = 6,
                               .seed = random_below(&random, UINT32_MAX),
                               .main = run_ring_with_two_spares,
                               .faults = deaths,
                               .fault_count = round % (COUNT_OF(deaths) + 1)};
    assert_ends(&job, LOOPBACK_EXITED, job.fault_count <= 2 ? CODE_OK : CODE_SYSTEM);
  }
}

RUN_TESTS(TEST(a_thousand_ranks_can_talk), TEST(the_seed_alone_decides_the_schedule),
          TEST(parts_of_a_split_keep_to_themselves), TEST(a_lost_message_is_reported_as_a_deadlock),
          TEST(ranks_that_disagree_on_a_collective_are_caught),
          TEST(a_death_without_spares_ends_the_job),
          TEST(spares_replace_the_dead_until_none_is_left))
