/* Deals a campaign's trials to the jobs that run them on one host, in memory that they share.
 *
 * One job owns the campaign, and takes the results in order. The others are its workers. Whoever is
 * running a trial holds a robust mutex, so if a worker dies, the owner notices and runs that trial
 * itself. Only rank 0 of each job uses the queue. */
#pragma once

#include "base/shared_file.h"
#include "report/export/campaign_trials.h"

struct trial_queue {
  struct arena arena;
  struct shared_trials *shared;
};

/* Makes an empty queue in a file that has no name. Returns its descriptor, or -1. */
int trial_queue_create(struct error *error);

bool trial_queue_map(struct trial_queue *queue, const struct shared_file *file,
                     struct error *error);
void trial_queue_unmap(struct trial_queue *queue);

/* The owner lets the trials from `first` to `last` begin, and says what its fault-free digest is.
 */
void trial_queue_open(struct trial_queue *queue, uint64_t first, uint64_t last, uint64_t digest);

enum queue_joining { QUEUE_NOT_OPEN, QUEUE_JOINED, QUEUE_OTHER_DIGEST };

/* A worker may take trials only if its own fault-free run ended as the owner's did. */
enum queue_joining trial_queue_join(struct trial_queue *queue, uint64_t digest);

/* The owner and the workers that have joined. */
uint64_t trial_queue_jobs(const struct trial_queue *queue);

/* Returns the number of a trial that the caller is now to run, or 0 if there is none at present.
 * The caller must then finish that trial or give it up. */
uint64_t trial_queue_claim(struct trial_queue *queue);
void trial_queue_finish(struct trial_queue *queue, const struct trial *trial);
void trial_queue_give_up(struct trial_queue *queue, uint64_t number);

/* Whether every trial has been claimed. */
bool trial_queue_is_dealt(const struct trial_queue *queue);

/* For the owner: takes the next trial in order, if it has finished. */
bool trial_queue_take(struct trial_queue *queue, struct trial *trial);

/* For the owner: like trial_queue_claim(), for the next trial in order if a worker has left it
 * unfinished. */
uint64_t trial_queue_claim_abandoned(struct trial_queue *queue);
