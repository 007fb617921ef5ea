#include "tests/support/loopback_scheduler.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <uv.h>

#include "base/clock.h"
#include "base/heap.h"
#include "base/invariant.h"
#include "base/numbers.h"
#include "base/random.h"

/* Each reading of the clock advances it, so that a loop which only watches the clock ends. */
#define CLOCK_READ_NS 1000
#define START_NS (1000 * NS_PER_S)
#define SHORTEST_SLEEP_NS (5 * NS_PER_MS)
#define LONGEST_SLEEP_NS NS_PER_S

/* Less than the default recovery.timeout, so that a deadlock is not taken for a silent rank. */
#define DEADLOCK_NS (30 * NS_PER_S)

struct thread {
  sem_t turn;
  bool exited;
  bool asleep;
  uint64_t wake_ns; /* UINT64_MAX if nothing has asked to wake it */
  uint64_t progress_ns;
};

static struct {
  struct thread *threads;
  int count;
  void (*body)(void);
  struct random random;
  uint64_t now_ns;
  uint64_t progress_ns;
  bool deadlocked;
  sem_t finished;
} scheduler;

static _Thread_local struct thread *self;

static void await(sem_t *semaphore) {
  while (sem_wait(semaphore) != 0)
    continue; /* a signal interrupted the wait */
}

static uint64_t ready_ns(const struct thread *thread) {
  if (thread->exited)
    return UINT64_MAX;
  return thread->asleep ? max_u64(thread->wake_ns, scheduler.now_ns) : scheduler.now_ns;
}

/* Draws one of the threads that are ready soonest, and moves the clock to that moment. Returns NULL
 * if all threads have exited. */
static struct thread *draw_next(void) {
  struct thread *next = NULL;
  uint64_t soonest_ns = UINT64_MAX;
  uint64_t candidates = 0;
  for (int i = 0; i < scheduler.count; i++) {
    uint64_t at_ns = ready_ns(&scheduler.threads[i]);
    if (at_ns == UINT64_MAX || at_ns > soonest_ns)
      continue;
    candidates = at_ns < soonest_ns ? 1 : candidates + 1;
    soonest_ns = at_ns;
    if (random_below(&scheduler.random, candidates) == 0)
      next = &scheduler.threads[i];
  }
  if (next)
    scheduler.now_ns = soonest_ns;
  return next;
}

void scheduler_yield(void) {
  struct thread *next = draw_next();
  scheduler.deadlocked = scheduler.now_ns - scheduler.progress_ns > DEADLOCK_NS;
  if (!next || scheduler.deadlocked)
    sem_post(&scheduler.finished);
  else
    sem_post(&next->turn);
  await(&self->turn);
}

/* The longer a thread has had nothing to do, the longer it sleeps. */
void scheduler_sleep(void) {
  uint64_t idle_ns = scheduler.now_ns - self->progress_ns;
  uint64_t sleep_ns = min_u64(max_u64(idle_ns, SHORTEST_SLEEP_NS), LONGEST_SLEEP_NS);
  scheduler_wake(scheduler_self(), scheduler.now_ns + sleep_ns);
  self->asleep = true;
  scheduler_yield();
  self->asleep = false;
  self->wake_ns = UINT64_MAX;
}

void scheduler_wake(int thread, uint64_t at_ns) {
  scheduler.threads[thread].wake_ns = min_u64(scheduler.threads[thread].wake_ns, at_ns);
}

void scheduler_exit(void) {
  scheduler_note_progress();
  self->exited = true;
  scheduler_yield();
  INVARIANT_FAIL("a thread ran after its exit");
}

int scheduler_self(void) {
  return (int)(self - scheduler.threads);
}

uint64_t scheduler_now_ns(void) {
  return scheduler.now_ns;
}

void scheduler_note_progress(void) {
  scheduler.progress_ns = scheduler.now_ns;
  self->progress_ns = scheduler.now_ns;
}

static void *thread_main(void *thread) {
  self = thread;
  await(&self->turn);
  scheduler.body();
  scheduler_exit();
}

/* Passing the turn is fastest to a thread on the same CPU that does not preempt the giver. */
static void make_switches_cheap(void) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(sched_getcpu(), &cpus);
  sched_setaffinity(0, sizeof cpus, &cpus);
  sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
}

bool scheduler_run(int count, uint64_t seed, void (*body)(void)) {
  INVARIANT(!scheduler.threads && count > 0);
  scheduler.threads = heap_calloc((size_t)count, sizeof *scheduler.threads);
  scheduler.count = count;
  scheduler.body = body;
  scheduler.random = (struct random){seed, 0};
  scheduler.now_ns = START_NS;
  scheduler.progress_ns = START_NS;
  sem_init(&scheduler.finished, 0, 0);
  make_switches_cheap();
  for (int i = 0; i < count; i++) {
    struct thread *thread = &scheduler.threads[i];
    pthread_t id;
    *thread = (struct thread){.wake_ns = UINT64_MAX, .progress_ns = START_NS};
    sem_init(&thread->turn, 0, 0);
    int status = pthread_create(&id, NULL, thread_main, thread);
    INVARIANT(status == 0);
  }
  sem_post(&draw_next()->turn);
  await(&scheduler.finished);
  return !scheduler.deadlocked;
}

/* The linker's --wrap option dictates these names. */
__typeof__(clock_gettime) __real_clock_gettime, __wrap_clock_gettime;
__typeof__(nanosleep) __real_nanosleep, __wrap_nanosleep;
__typeof__(sched_yield) __real_sched_yield, __wrap_sched_yield;
__typeof__(uv_queue_work) __real_uv_queue_work, __wrap_uv_queue_work;
__typeof__(fopen64) __real_fopen64, __wrap_fopen64;

int __wrap_clock_gettime(clockid_t clock, struct timespec *now) {
  if (!self)
    return __real_clock_gettime(clock, now);
  scheduler.now_ns += CLOCK_READ_NS;
  now->tv_sec = (time_t)(scheduler.now_ns / NS_PER_S);
  now->tv_nsec = (long)(scheduler.now_ns % NS_PER_S);
  return 0;
}

/* The product sleeps only inside polling loops, so the exact length does not matter. */
int __wrap_nanosleep(const struct timespec *length, struct timespec *left) {
  if (!self)
    return __real_nanosleep(length, left);
  scheduler_sleep();
  return 0;
}

int __wrap_sched_yield(void) {
  if (!self)
    return __real_sched_yield();
  scheduler_sleep();
  return 0;
}

/* libuv's threads would run in real time, so the caller does their work at once. */
int __wrap_uv_queue_work(uv_loop_t *loop, uv_work_t *work, uv_work_cb run, uv_after_work_cb done) {
  if (!self)
    return __real_uv_queue_work(loop, work, run, done);
  work->loop = loop;
  run(work);
  done(work, 0);
  return 0;
}

/* These files describe the real process and not a simulated one, and they are slow to read. */
FILE *__wrap_fopen64(const char *name, const char *mode) {
  if (!self || !strstr(name, "/proc/self/"))
    return __real_fopen64(name, mode);
  errno = ENOENT;
  return NULL;
}
