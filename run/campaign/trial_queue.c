#include "run/campaign/trial_queue.h"

#include <pthread.h>
#include <stdatomic.h>

/* The jobs may get this far ahead of a trial that takes long. */
enum { SLOTS = 1024 };

struct trial_slot {
  pthread_mutex_t running;
  _Atomic uint64_t finished; /* the number of the trial that `trial` holds */
  struct trial trial;
};

struct shared_trials {
  uint64_t digest, last;
  _Atomic uint64_t jobs;      /* 0 until the queue is open */
  _Atomic uint64_t unclaimed; /* the first such trial */
  _Atomic uint64_t untaken;   /* likewise */
  struct trial_slot slots[SLOTS];
};

int trial_queue_create(struct error *error) {
  return shared_file_create(sizeof(struct shared_trials), error);
}

bool trial_queue_map(struct trial_queue *queue, const struct shared_file *file,
                     struct error *error) {
  queue->arena = (struct arena){.used_bytes = sizeof(struct shared_trials)};
  if (!shared_file_map(&queue->arena, file, true, false, error))
    return false;
  queue->shared = (struct shared_trials *)queue->arena.base;
  return true;
}

void trial_queue_unmap(struct trial_queue *queue) {
  arena_unmap(&queue->arena);
  queue->shared = NULL;
}

void trial_queue_open(struct trial_queue *queue, uint64_t first, uint64_t last, uint64_t digest) {
  struct shared_trials *shared = queue->shared;
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  for (struct trial_slot *slot = shared->slots; slot < shared->slots + SLOTS; slot++)
    pthread_mutex_init(&slot->running, &attributes);
  pthread_mutexattr_destroy(&attributes);
  shared->digest = digest;
  shared->last = last;
  shared->unclaimed = first;
  shared->untaken = first;
  shared->jobs = 1;
}

enum queue_joining trial_queue_join(struct trial_queue *queue, uint64_t digest) {
  if (queue->shared->jobs == 0)
    return QUEUE_NOT_OPEN;
  if (queue->shared->digest != digest)
    return QUEUE_OTHER_DIGEST;
  queue->shared->jobs++;
  return QUEUE_JOINED;
}

uint64_t trial_queue_jobs(const struct trial_queue *queue) {
  return queue->shared->jobs;
}

static struct trial_slot *slot_of(const struct trial_queue *queue, uint64_t number) {
  return &queue->shared->slots[number % SLOTS];
}

static bool try_lock(struct trial_slot *slot) {
  int status = pthread_mutex_trylock(&slot->running);
  if (status == EOWNERDEAD)
    status = pthread_mutex_consistent(&slot->running);
  return status == 0;
}

/* The slot is locked first, so a trial that is claimed and not locked has been abandoned. */
uint64_t trial_queue_claim(struct trial_queue *queue) {
  struct shared_trials *shared = queue->shared;
  uint64_t number = shared->unclaimed;
  struct trial_slot *slot = slot_of(queue, number);
  if (number > shared->last || number >= shared->untaken + SLOTS || !try_lock(slot))
    return 0;
  if (atomic_compare_exchange_strong(&shared->unclaimed, &number, number + 1))
    return number;
  pthread_mutex_unlock(&slot->running);
  return 0;
}

void trial_queue_finish(struct trial_queue *queue, const struct trial *trial) {
  struct trial_slot *slot = slot_of(queue, trial->number);
  slot->trial = *trial;
  slot->finished = trial->number;
  pthread_mutex_unlock(&slot->running);
}

void trial_queue_give_up(struct trial_queue *queue, uint64_t number) {
  pthread_mutex_unlock(&slot_of(queue, number)->running);
}

bool trial_queue_is_dealt(const struct trial_queue *queue) {
  return queue->shared->unclaimed > queue->shared->last;
}

bool trial_queue_take(struct trial_queue *queue, struct trial *trial) {
  uint64_t number = queue->shared->untaken;
  if (slot_of(queue, number)->finished != number)
    return false;
  *trial = slot_of(queue, number)->trial;
  queue->shared->untaken = number + 1;
  return true;
}

uint64_t trial_queue_claim_abandoned(struct trial_queue *queue) {
  uint64_t number = queue->shared->untaken;
  struct trial_slot *slot = slot_of(queue, number);
  if (number >= queue->shared->unclaimed || !try_lock(slot))
    return 0;
  if (slot->finished != number)
    return number;
  pthread_mutex_unlock(&slot->running);
  return 0;
}
