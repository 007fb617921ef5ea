/* Litmus tests: tiny programs, each with one outcome that tells consistency models apart. A thread
 * runs its part through a store buffer and a coherent cache, and knows nothing of any transport.
 *
 * The variables are lines 0 and 1, and start at 0. A patch sets its line to its value. */
#pragma once

#include "comm/coherence/store_buffer.h"

enum { LITMUS_TESTS = 9, LITMUS_THREADS = 4, LITMUS_LINES = 2, LITMUS_ACCESSES = 2 };

struct litmus_access {
  enum { ACCESS_NONE, ACCESS_LOAD, ACCESS_STORE } kind;
  uint64_t line;
  uint64_t value; /* that it stores, or that it loads when the test's outcome occurs */
};

struct litmus_test {
  const char *name;
  enum consistency allowed_from; /* the strongest model that allows it, or CONSISTENCY_COUNT */
  struct litmus_access threads[LITMUS_THREADS][LITMUS_ACCESSES];
  uint64_t finals[LITMUS_LINES]; /* each line's last value in the outcome, or 0 for any */
};
extern const struct litmus_test litmus_tests[LITMUS_TESTS];

bool litmus_allows(const struct litmus_test *test, enum consistency model);

/* Whether a home's value, once all threads are done, is that of the outcome. */
bool litmus_final_fits(const struct litmus_test *test, uint64_t line, uint64_t value);

/* Writes a test as text, such as "x=1 y==0 | y=1 x==0". */
void litmus_describe(const struct litmus_test *test, char *out, size_t size);

struct litmus_thread {
  struct store_buffer stores;
  struct random random;
  struct litmus_access program[LITMUS_LINES + LITMUS_ACCESSES];
  int next, count;
  int warm_up_loads; /* the program begins with these, and their values do not matter */
  bool loading;
  bool ruled_out; /* a load has ruled the outcome out */
};

/* A `role` that the test has no thread for only warms its cache. */
void litmus_start(struct litmus_thread *thread, const struct litmus_test *test, int role,
                  struct coherence *node, enum consistency model, uint64_t key);

/* Runs the thread as far as it can go. With `jitter` it also pauses at random. */
void litmus_step(struct litmus_thread *thread, bool jitter);

/* Call it from the port's `filled`, and call coherence_end_read() as soon as the node has
 * returned. */
void litmus_filled(struct litmus_thread *thread, uint64_t value);

/* Once all threads are done and no message is in flight, the homes have the last values. */
bool litmus_is_done(const struct litmus_thread *thread);
