/* The scheduler under the loopback transport. Each simulated process is a thread, and exactly one
 * thread runs at a time, so they share data without locks. A seed decides which one runs next.
 *
 * Time is simulated too, which makes a run repeatable and its sleeps free. A test that uses the
 * loopback is linked so that the product's calls of clock_gettime(), nanosleep() and a few other
 * functions come here (see tests/CMakeLists.txt). Other threads get the real functions. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Runs `body` on `count` threads, and can be called once in a process. Returns true when all have
 * exited, and false as soon as they have gone a long simulated time without any progress. */
bool scheduler_run(int count, uint64_t seed, void (*body)(void));

/* The functions below are for those threads. */

int scheduler_self(void);
uint64_t scheduler_now_ns(void);

/* Records that the calling thread has got something done, so the job is not deadlocked. */
void scheduler_note_progress(void);

/* Lets any thread that is ready run, which may be the caller. */
void scheduler_yield(void);

/* Lets other threads run until the caller is woken, or some simulated time has passed. */
void scheduler_sleep(void);

/* Makes a thread's present or next sleep end by `at_ns`. */
void scheduler_wake(int thread, uint64_t at_ns);

/* Stops the calling thread for good. Nothing is unwound or freed, as when a process is killed. */
_Noreturn void scheduler_exit(void);
